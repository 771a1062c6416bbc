//! The notation for resource types. One declaration gives the Rust type, its JSON and its CRD schema.
//!
//! Doc comments inside these macros become the descriptions that `kubectl explain` prints, so they
//! are written for users and name fields as JSON spells them.

/// Declares structs whose fields are public, camelCase in JSON, and each marked as one of:
///
/// | Mark | Schema | When absent | Written |
/// |---|---|---|---|
/// | `optional name: T` | | the type's default | unless it is the type's default |
/// | `defaulted name: T = value` | has that default | `value` | always |
/// | `required name: T` | required | the type's default | always |
/// | `required name: T = value` | required, with that default | `value` | always |
///
/// Decoding does not insist on required fields: the API server has, and an object stored under an
/// older schema must still be readable.
macro_rules! model {
    ($($(#[$($attr:tt)*])* pub struct $name:ident { $($fields:tt)* })*) => {
        $($crate::model::model!(@next [$(#[$($attr)*])*] $name [] [] $($fields)*);)*
    };
    (@next $attrs:tt $name:ident [$($done:tt)*] [$($values:tt)*]
        $(#[$($attr:tt)*])* optional $field:ident: $type:ty, $($rest:tt)*) => {
        $crate::model::model!(@next $attrs $name
            [$($done)* $(#[$($attr)*])*
                #[serde(skip_serializing_if = "crate::model::is_default")]
                pub $field: $type,]
            [$($values)* $field: Default::default(),] $($rest)*);
    };
    (@next $attrs:tt $name:ident [$($done:tt)*] [$($values:tt)*]
        $(#[$($attr:tt)*])* defaulted $field:ident: $type:ty = $value:expr, $($rest:tt)*) => {
        $crate::model::model!(@next $attrs $name
            [$($done)* $(#[$($attr)*])* pub $field: $type,]
            [$($values)* $field: $value,] $($rest)*);
    };
    (@next $attrs:tt $name:ident [$($done:tt)*] [$($values:tt)*]
        $(#[$($attr:tt)*])* required $field:ident: $type:ty = $value:expr, $($rest:tt)*) => {
        $crate::model::model!(@next $attrs $name
            [$($done)* $(#[$($attr)*])* #[schemars(transform = $crate::schema::required)] pub $field: $type,]
            [$($values)* $field: $value,] $($rest)*);
    };
    (@next $attrs:tt $name:ident [$($done:tt)*] [$($values:tt)*]
        $(#[$($attr:tt)*])* required $field:ident: $type:ty, $($rest:tt)*) => {
        $crate::model::model!(@next $attrs $name
            [$($done)* $(#[$($attr)*])*
                #[schemars(transform = $crate::schema::required, transform = $crate::schema::no_default)]
                pub $field: $type,]
            [$($values)* $field: Default::default(),] $($rest)*);
    };
    (@next [$($attrs:tt)*] $name:ident [$($done:tt)*] [$($values:tt)*]) => {
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, rename_all = "camelCase")]
        $($attrs)*
        pub struct $name { $($done)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($values)* }
            }
        }
    };
}

/// Declares string enums. The first variant is the default. Variants take no doc comments, because
/// a CRD has no place for them: the field's description explains the values.
macro_rules! choice {
    ($($(#[$($attr:tt)*])* pub enum $name:ident { $($variants:tt)* })*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $(#[$($attr)*])*
        pub enum $name { #[default] $($variants)* }
    )*};
}

pub(crate) use {choice, model};

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
