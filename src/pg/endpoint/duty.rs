//! Who may work endpoints. The `queue` duty was released without their functions, and its holders must not have to be
//! granted it again. So anyone may call them, and each asks for the right to a released function of the same kind.

use crate::model::error::{Kind, Result};
use crate::pg::sys::spi::Query;

const MAY_CALL: &str = "SELECT pg_catalog.has_function_privilege($1::pg_catalog.regproc, 'execute')";

/// Whether the current user may call the extension's function of this name.
pub fn may_call(function: &str) -> Result<bool> {
    Ok(Query::stable(MAY_CALL).bind(format!("freshness.{function}")).first(|row| row.get(0))? == Some(true))
}

/// Refuses `function` to a role that may not call `like`.
pub fn require(function: &str, like: &str) -> Result<()> {
    if may_call(like)? {
        return Ok(());
    }
    Err(Kind::InsufficientPrivilege
        .error(format!("permission denied for function {function}"))
        .hint("It takes the queue duty: call freshness.grant_duty('queue', role)."))
}
