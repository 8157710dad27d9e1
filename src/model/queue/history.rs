//! What an item carries from one poll to the next, so that a poll needs no look at the learner's store.

use crate::model::error::{Kind, Result};
use crate::model::rate::learner::forecast::Outlook;
use crate::model::rate::learner::harm_curve::{HarmCurve, KNOTS};
use crate::model::rate::learner::record::GapSums;

/// Release 0.1.0 kept an item's polls here too.
const FORMAT_WITH_POLLS: u8 = 1;
const FORMAT: u8 = 2;
/// What its group suggests counts as this many prompts.
const GROUP_SHAPE: f64 = 2.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct History {
    /// As of the last replan, but for the spell, which each poll brings up to date. `None` until there has been one.
    pub outlook: Option<Outlook>,
    /// What release 0.1.0 had learnt of it, until the learner has taken that in.
    pub released: Option<GapSums>,
    /// How many of its changes will hurt, given its present value. Only an endpoint knows that.
    pub harm: HarmCurve,
    prompts: f32,
    prompted_changes: f32,
    unprompted_changes: f32,
}

impl History {
    /// Counts a poll that closed a gap of this exposure. If it was prompted, it might have found a change anyway by
    /// this `chance`, which is no credit to the leader. Earlier prompts fade to `kept` of themselves.
    pub fn add(&mut self, exposure: f64, changed: bool, chance: Option<f64>, kept: f64) {
        if let Some(outlook) = &mut self.outlook {
            outlook.spell = if changed { 0.0 } else { outlook.spell + exposure as f32 };
            outlook.tier = if changed { outlook.tier.max(1) } else { outlook.tier };
        }
        let sums = [&mut self.prompts, &mut self.prompted_changes, &mut self.unprompted_changes];
        let found = f64::from(changed);
        let added = chance.map_or([0.0, 0.0, found], |chance| [1.0 - chance, found - chance, chance]);
        for (sum, amount) in sums.into_iter().zip(added) {
            *sum = (f64::from(*sum) * kept + amount) as f32;
        }
    }

    /// Takes on what the learner has made of it. Its own spell is the more exact, once it has one.
    pub fn adopt(&mut self, learnt: Outlook) {
        self.outlook = Some(Outlook { spell: self.outlook.map_or(learnt.spell, |own| own.spell), ..learnt });
        self.released = None;
    }

    /// The rate in its outlook; zero with none.
    pub fn own_rate(&self) -> f64 {
        self.outlook.map_or(0.0, |outlook| outlook.rate.into())
    }

    /// The chance that it has changed when its leader has. `affinity` is the guess before any prompt.
    pub fn coupling(&self, affinity: f64) -> f64 {
        (f64::from(self.prompted_changes) + GROUP_SHAPE * affinity) / (f64::from(self.prompts) + GROUP_SHAPE)
    }

    /// The share of its changes that prompts will find, given that chance.
    pub fn covered(&self, coupling: f64) -> f64 {
        // Changes from before it had a leader say nothing of this, so they count for no more than the prompts do.
        let (found, unprompted) =
            (f64::from(self.prompted_changes.max(0.0)), self.unprompted_changes.min(self.prompts));
        (found + GROUP_SHAPE * coupling) / (found + f64::from(unprompted) + GROUP_SHAPE)
    }

    /// A format tag, the harm, and then little-endian floats.
    pub fn encode(self) -> Vec<u8> {
        let Outlook { rate, spell, tier, .. } = self.outlook.unwrap_or(Outlook::steady(0.0));
        let floats = [rate, spell, tier.into(), self.prompts, self.prompted_changes, self.unprompted_changes];
        let floats = floats.into_iter().chain(self.released.into_iter().flat_map(GapSums::sums));
        [FORMAT].into_iter().chain(self.harm.to_bytes()).chain(floats.flat_map(f32::to_le_bytes)).collect()
    }

    /// No bytes at all are an empty history.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let released = |sums: [f32; 3]| (sums != [0.0; 3]).then(|| GapSums::new(sums));
        match bytes.first() {
            None => Ok(Self::default()),
            Some(&FORMAT) => {
                let (harm, rest) = bytes[1..].split_first_chunk().unwrap_or((&[0; KNOTS], &[]));
                let [rate, spell, tier, prompts, prompted_changes, unprompted_changes, sums @ ..] = floats::<9>(rest);
                let harm = HarmCurve::from_bytes(*harm);
                let outlook =
                    (rate > 0.0).then_some(Outlook { rate, spell: spell.max(0.0), tier: tier as u8, proneness: 0 });
                Ok(Self { outlook, released: released(sums), harm, prompts, prompted_changes, unprompted_changes })
            }
            Some(&FORMAT_WITH_POLLS) => {
                let [sums @ .., _, _, _, prompts, prompted_changes] = floats::<8>(&bytes[1..]);
                let unprompted_changes = (sums[0] - prompted_changes).max(0.0);
                Ok(Self { released: released(sums), prompts, prompted_changes, unprompted_changes, ..Self::default() })
            }
            Some(format) => Err(Kind::Unsupported
                .error(format!("unsupported format {format} of an item's history"))
                .hint("Install the release of pg_freshness that wrote it, or a later one.")),
        }
    }
}

/// The first floats. Zeros at the end may have been left off, and nonsense counts as zero.
fn floats<const N: usize>(bytes: &[u8]) -> [f32; N] {
    let floats = bytes.as_chunks().0;
    std::array::from_fn(|at| {
        floats
            .get(at)
            .map(|&bytes| f32::from_le_bytes(bytes))
            .filter(|float| (1e-20..1e20).contains(&float.abs()))
            .unwrap_or(0.0)
    })
}
