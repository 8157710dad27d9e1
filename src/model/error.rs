//! The one error type, and the SQLSTATE of each kind of error.

use std::collections::TryReserveError;
use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as a client program needs to tell cases apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    InvalidParameter,
    NullValue,
    OutOfRange,
    DatetimeOverflow,
    InvalidText,
    InvalidBinary,
    UndefinedObject,
    UndefinedTable,
    UndefinedColumn,
    AmbiguousColumn,
    DatatypeMismatch,
    WrongObjectType,
    InvalidTableDefinition,
    InsufficientPrivilege,
    NotInPrerequisiteState,
    Unsupported,
    LimitExceeded,
    OutOfMemory,
    SerializationFailure,
    TriggerProtocol,
    BadFileFormat,
    InvalidDatetime,
    NotNullViolation,
    /// A write that a guard cannot order, such as a feed column edited without a version.
    GuardViolation,
    /// A commitment on an offer whose verdict is not `serve`.
    StaleCommitment,
}

impl Kind {
    /// Our own two are in class 23, so that drivers raise an integrity error and not one that they retry.
    pub const fn sqlstate(self) -> &'static [u8; 5] {
        match self {
            Self::InvalidParameter => b"22023",
            Self::NullValue => b"22004",
            Self::OutOfRange => b"22003",
            Self::DatetimeOverflow => b"22008",
            Self::InvalidText => b"22P02",
            Self::InvalidBinary => b"22P03",
            Self::UndefinedObject => b"42704",
            Self::UndefinedTable => b"42P01",
            Self::UndefinedColumn => b"42703",
            Self::AmbiguousColumn => b"42702",
            Self::DatatypeMismatch => b"42804",
            Self::WrongObjectType => b"42809",
            Self::InvalidTableDefinition => b"42P16",
            Self::InsufficientPrivilege => b"42501",
            Self::NotInPrerequisiteState => b"55000",
            Self::Unsupported => b"0A000",
            Self::OutOfMemory => b"53200",
            Self::LimitExceeded => b"54000",
            Self::SerializationFailure => b"40001",
            Self::NotNullViolation => b"23502",
            Self::BadFileFormat => b"22P04",
            Self::InvalidDatetime => b"22007",
            Self::TriggerProtocol => b"39P01",
            Self::StaleCommitment => b"23R01",
            Self::GuardViolation => b"23R02",
        }
    }

    /// An error of this kind. The message is lower case and names the bad value.
    #[cold]
    pub fn error(self, message: impl Into<String>) -> Error {
        Error(Box::new(Diagnostic { kind: self, message: message.into(), detail: None, hint: None }))
    }
}

/// An error as the client will see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub kind: Kind,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
}

/// Boxed, so that a `Result` on a per-row path stays in registers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Diagnostic>);

impl Error {
    /// Adds facts, as full sentences.
    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    /// Adds what to try, as full sentences.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    pub fn report(&self) -> &Diagnostic {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        out_of_memory()
    }
}

#[cold]
pub fn out_of_memory() -> Error {
    Kind::OutOfMemory.error("out of memory").hint("Pass less at a time.")
}

/// Unwraps an argument that has no default.
#[inline]
pub fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| missing(name))
}

/// The error for a NULL where there must be a value.
#[cold]
pub fn missing(name: &str) -> Error {
    Kind::NullValue.error(format!("{name} must not be null")).hint(format!("Pass a value for {name}."))
}

/// The error for an argument that breaks its `rule`.
#[cold]
pub fn invalid(name: &str, rule: &str, value: &str) -> Error {
    Kind::InvalidParameter
        .error(format!("{name} must be {rule}, not {value}"))
        .hint(format!("Check the expression or the column that gives {name}."))
}

/// Refuses a negative number, and NaN.
#[inline]
pub fn check_not_negative(name: &str, value: f64) -> Result<()> {
    if value >= 0.0 { Ok(()) } else { Err(invalid(name, "zero or more", &show(value))) }
}

/// A number as PostgreSQL would accept it, and short at any size.
pub fn show(value: f64) -> String {
    match value.abs() {
        f64::INFINITY => value.to_string().replace("inf", "Infinity"),
        0.0 | 1e-4..1e15 => value.to_string(),
        _ => format!("{value:e}"),
    }
}
