//! The learner, with its store in memory: it learns from the first part of the history, and then from a replay's polls.

use super::past::State;
use crate::model::error::Result;
use crate::model::rate::learner::activity::Burst;
use crate::model::rate::learner::bucket::Bucket;
use crate::model::rate::learner::evidence::Event;
use crate::model::rate::learner::fold::{FoldInput, StoreAction, Subject, fold};
use crate::model::rate::learner::forecast::{Forecast, Outlook};
use crate::model::rate::learner::harm_curve::HarmCurve;
use crate::model::rate::learner::harm_trials::{Move, Rule};
use crate::model::rate::learner::record::ItemRecord;
use crate::model::rate::learner::risk::Risk;
use crate::model::rate::learner::run::Run;
use crate::model::rate::learner::scope::Scope;
use crate::model::rate::local_time::Zone;
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};

#[derive(Clone)]
pub struct Learning {
    rules: Vec<Rule>,
    half_life: Span,
    bucket: Bucket,
    pub forecast: Option<Forecast>,
    pub items: Vec<Known>,
}

/// What has been seen and learnt of one item.
#[derive(Clone, Default)]
pub struct Known {
    /// `None` until it has been seen.
    pub as_of: Option<Timestamp>,
    pub state: State,
    pub record: Option<ItemRecord>,
    pub outlook: Option<Outlook>,
    events: Vec<(Event, Vec<Move>)>,
}

impl Known {
    /// Notes its state at a time, and says whether that is a change. Unless a message brought it, that happened since
    /// it was last seen.
    pub fn see(&mut self, state: &State, at: Timestamp, by_look: bool) -> bool {
        let changed = self.as_of.is_some() && state.all != self.state.all;
        if changed {
            let (change, moves) = self.state.change_to(state, at, self.as_of.filter(|_| by_look));
            self.events.push((Event::Changed(change), moves));
        } else if self.as_of.is_none() {
            self.events.push((Event::Appeared(at), Vec::new()));
        }
        self.state.clone_from(state);
        self.as_of = Some(at);
        changed
    }
}

impl Learning {
    pub fn new(items: usize, rules: Vec<Rule>, half_life: Span, at: Timestamp, zone: &impl Zone) -> Self {
        Self { rules, half_life, bucket: Bucket::new(at, zone), forecast: None, items: vec![Known::default(); items] }
    }

    /// Takes in what has been seen since the last call.
    pub fn learn(&mut self, at: Timestamp, zone: &impl Zone) -> Result<()> {
        let mut inputs = Vec::new();
        for (key, item) in self.items.iter_mut().enumerate().filter(|(_, item)| item.as_of.is_some()) {
            let (record, values) = (item.record.clone(), item.state.numbers.clone());
            let subject = Subject { key, record, outlook: item.outlook, as_of: item.as_of, is_live: true, values };
            inputs.push(FoldInput::Item(Box::new(subject)));
            for (event, moves) in item.events.drain(..) {
                if let Event::Changed(change) = event {
                    self.bucket.activity.add(Burst::of(change));
                }
                inputs.push(FoldInput::Event(event, moves));
            }
        }
        let scope = Scope { rules: self.rules.clone(), ..Scope::polled(Window::new(self.half_life, at)?) };
        let (mut run, mut inputs) = (Run::new(self.bucket.clone(), self.forecast.take(), scope), inputs.into_iter());
        fold(
            &mut run,
            zone,
            || Ok(inputs.next()),
            |_, subject, action| {
                if let StoreAction::Store(record, outlook) = action {
                    let item = &mut self.items[subject.key];
                    (item.record, item.outlook) = (Some(record.clone()), outlook);
                }
                Ok(())
            },
        )?;
        let learnt = run.finish(zone);
        (self.bucket, self.forecast) = (learnt.bucket, learnt.forecast);
        Ok(())
    }

    /// An item's risk, given the state in which it was last seen.
    pub fn risk(&self, item: usize) -> Option<Risk<'_>> {
        let (forecast, item) = (self.forecast.as_ref()?, &self.items[item]);
        let outlook = item.outlook.unwrap_or_else(|| forecast.newcomer());
        let each = |(&rule, &value)| forecast.harm_curve(rule, outlook, value);
        let harm = self.rules.iter().zip(&item.state.numbers).map(each).reduce(HarmCurve::or);
        Some(Risk { forecast, outlook, harm: harm.unwrap_or_default() })
    }
}
