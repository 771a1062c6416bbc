//! The apply engine's decisions: what to send, in which order, whether it is needed, and what may be removed.

mod authors;
mod desired;
mod drift;
mod ignore;
mod live;
mod order;
mod ownership;
mod step;

pub use authors::{EXCLUSIVE_PREFIX, bequeath, describe_drift, inherit};
pub use desired::{Desired, Malformed, SERVER_OWNED};
pub use drift::{covers, disagreement};
pub use ignore::Ignored;
pub use live::{Known, Live};
pub use order::{comes_last, rank};
pub use ownership::{Removal, co_owners, is_owned, owner_patch, removal};
pub use step::{Memo, Mode, Policy, Step};
