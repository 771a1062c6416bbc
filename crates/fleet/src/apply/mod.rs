//! The apply engine's decisions: what to send, in which order, whether it is needed, and what may be removed.

mod desired;
mod drift;
mod live;
mod order;
mod ownership;
mod step;

pub use desired::{Desired, Malformed};
pub use live::{Known, Live};
pub use order::rank;
pub use ownership::{Removal, owner_patch, removal};
pub use step::{Memo, Mode, Policy, Step};
