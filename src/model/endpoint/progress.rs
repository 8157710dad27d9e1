//! How far an item's request has got, where that takes more than one claim or more than one item.

use serde::{Deserialize, Serialize};

use super::url;
use crate::model::error::{Kind, Result};
use crate::model::rate::learner::stored;
use crate::model::time::Timestamp;

const MOST_REDIRECTS: u8 = 5;
const MOST_PAGES: u32 = 100_000;

/// It is stored in `queue_item.progress`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The tickets of the other items in its batch.
    pub members: Vec<i64>,
    /// Whether its next request is for just those again: they were redirected, or one of them spoils a batch.
    pub is_bound: bool,
    /// The URL to ask for next, if it is not the endpoint's own.
    pub url: Option<String>,
    /// Where permanent redirects have led from the endpoint's own.
    pub moved_to: Option<String>,
    /// The redirects since the last content.
    pub hops: u8,
    /// The pages of a listing that are in hand.
    pub pages: u32,
    /// When the first of those was asked for, and when the oldest was produced.
    pub began: Option<(Timestamp, Timestamp)>,
    /// The URL of the last page whose number is a power of two. A loop must come back to one (Brent's method).
    landmark: Option<String>,
}

impl Progress {
    pub fn decode(bytes: Option<&[u8]>) -> Result<Self> {
        bytes.map_or(Ok(Self::default()), stored::decode)
    }

    pub fn encode(&self) -> Option<Vec<u8>> {
        (*self != Self::default()).then(|| stored::encode(self))
    }

    /// For a batch that is to be asked for again as it is.
    pub fn bound_to(members: Vec<i64>) -> Self {
        Self { members, is_bound: true, ..Self::default() }
    }

    /// What is kept once it has been served.
    pub fn finished(self) -> Self {
        Self { moved_to: self.moved_to, ..Self::default() }
    }

    /// The URL to ask for; `None` for the endpoint's own.
    pub fn next_url(&self) -> Option<&str> {
        self.url.as_deref().or(self.moved_to.as_deref())
    }

    /// Follows a redirect from `url`. A permanent one is remembered if it `can_move`.
    pub fn redirect(&mut self, url: &str, status: i32, location: &str, can_move: bool) -> Result<()> {
        let target = follow(url, location, "redirect")?;
        if target == url || self.hops >= MOST_REDIRECTS {
            return Err(Kind::LimitExceeded.error(format!("the redirects loop, or are more than {MOST_REDIRECTS}")));
        }
        if can_move
            && matches!(status, 301 | 308)
            && (self.url.is_none() || self.url == self.moved_to)
            && self.pages == 0
        {
            self.moved_to = Some(target.clone());
        }
        (self.url, self.hops) = (Some(target), self.hops + 1);
        Ok(())
    }

    /// Counts a page, and dates the listing by it.
    pub fn add_page(&mut self, asked_at: Timestamp, produced_at: Timestamp) -> Timestamp {
        let (first_asked_at, as_of) = self.began.unwrap_or((asked_at, produced_at));
        (self.pages, self.hops) = (self.pages + 1, 0);
        self.began.insert((first_asked_at, as_of.min(produced_at))).1
    }

    /// Goes on from the page at `url` to the one that `link` names.
    pub fn turn_page(&mut self, url: &str, link: &str) -> Result<()> {
        let next = follow(url, link, "next page")?;
        if self.pages.is_power_of_two() {
            self.landmark = Some(url.to_owned());
        }
        if next == url || self.landmark.as_ref() == Some(&next) || self.pages >= MOST_PAGES {
            return Err(Kind::LimitExceeded.error(format!("the pages loop, or are more than {MOST_PAGES}")));
        }
        self.url = Some(next);
        Ok(())
    }
}

fn follow(url: &str, reference: &str, what: &str) -> Result<String> {
    // A query may hold a token.
    let shown: String = reference.chars().take_while(|&c| c != '?').take(200).collect();
    let refusal =
        || Kind::InvalidParameter.error(format!("the {what}, \"{shown}\", is not within the endpoint's origin"));
    url::resolve(url, reference).ok_or_else(refusal)
}
