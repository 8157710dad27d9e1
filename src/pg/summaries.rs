//! What every summary type has: input, output, receive and send functions, and a combine function if it can be merged.

use std::ffi::CString;

use pgrx::pg_extern;

use crate::model::monitor::age::Ages;
use crate::model::monitor::drift::Drift;
use crate::model::rate::hazard::Hazard;
use crate::model::rate::prior::Prior;
use crate::model::rate::profile::Profile;
use crate::model::rate::tally::Tally;
use crate::model::summary::{self, Merge};
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::summary::{Built, Literal, Message, State, Stored};

/// The combine function is also the transition function of the type's `rollup`.
macro_rules! summary_functions {
    ($type:ident: $input:ident $output:ident $receive:ident $send:ident $($combine:ident)?) => {
        #[pg_extern(sql = false)]
        fn $input(text: Literal) -> SqlResult<Built<$type>> {
            Ok(Built::new(summary::parse::<$type>(text.0)?))
        }

        #[pg_extern(sql = false)]
        fn $output(value: Stored<$type>) -> CString {
            CString::new(summary::print::<$type>(&value)).expect("JSON has no NUL")
        }

        #[pg_extern(sql = false)]
        fn $receive(message: Message) -> SqlResult<Built<$type>> {
            Ok(Built::new(summary::decode::<$type>(message.0)?))
        }

        #[pg_extern(sql = false)]
        fn $send(value: Stored<$type>) -> Vec<u8> {
            summary::encode::<$type>(&value)
        }

        $(#[pg_extern(sql = false)]
        fn $combine<'a>(state: State<'a, $type>, other: Stored<'a, $type>) -> SqlResult<State<'a, $type>> {
            let mut state = state;
            <$type>::merge(&mut state, &other)?;
            Ok(state)
        })?
    };
}

summary_functions!(Ages: age_summary_in age_summary_out age_summary_recv age_summary_send age_combine);
summary_functions!(Drift: drift_summary_in drift_summary_out drift_summary_recv drift_summary_send drift_combine);
summary_functions!(Hazard: hazard_summary_in hazard_summary_out hazard_summary_recv hazard_summary_send hazard_combine);
summary_functions!(Prior: prior_in prior_out prior_recv prior_send prior_combine);
summary_functions!(Profile: profile_in profile_out profile_recv profile_send);
summary_functions!(Tally: profile_tally_in profile_tally_out profile_tally_recv profile_tally_send profile_combine);
