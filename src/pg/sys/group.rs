//! Runs of arguments that several SQL functions share.

/// Declares a struct that an exported function can take in place of consecutive arguments, one for each field.
macro_rules! argument_group {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident$(<$life:lifetime>)? { $($shown:vis $field:ident: $type:ty),+ $(,)? }) => {
        $(#[$doc])*
        $visibility struct $name$(<$life>)? { $($shown $field: $type),+ }

        #[allow(unsafe_code)]
        impl<'a> $crate::pg::sys::call::Argument<'a> for $name$(<$life>)? {
            #[inline(always)]
            unsafe fn take(
                call: $crate::pg::sys::call::Call<'a>,
                position: &mut usize,
            ) -> $crate::model::error::Result<Self> {
                // SAFETY: the caller's promise covers each field in turn.
                unsafe { Ok(Self { $($field: $crate::pg::sys::call::Argument::take(call, position)?),+ }) }
            }
        }
    };
}

pub(crate) use argument_group;
