//! Bounds on one call of [`read`](super::read). Each is far above real use: an API server stores
//! no object over 1.5 MiB, and the deepest CRDs nest about 50 levels.

use std::io::Read;

use super::Problem;

pub(super) const MIB: u64 = 1 << 20;

/// One file, archive, member of an archive, or standard input.
pub const FILE_BYTES: u64 = 128 * MIB;
/// Everything read, and everything unpacked on the way to it.
pub const TOTAL_BYTES: u64 = 512 * MIB;
/// Entries of directories and archives, whether or not they are manifests.
pub const ENTRIES: u64 = 200_000;
/// Scalars, lists and mappings. This is what bounds memory.
pub const VALUES: u64 = 10_000_000;
/// Nesting of lists and mappings. An object this deep still decodes once wrapped in a ManifestWork.
pub const DEPTH: usize = 100;
/// Memory for the copies that YAML anchors and aliases make.
pub const ALIAS_BYTES: u64 = 64 * MIB;

/// How much of each limit has been used.
#[derive(Clone, Copy, Default)]
pub(super) struct Budget {
    bytes: u64,
    entries: u64,
    values: u64,
    alias_bytes: u64,
}

impl Budget {
    /// Reads to the end, stopping one byte past the limit: a declared size cannot be trusted.
    pub fn read(&mut self, source: impl Read) -> Result<Vec<u8>, Problem> {
        let mut bytes = Vec::new();
        source.take(FILE_BYTES + 1).read_to_end(&mut bytes).map_err(Problem::from_io)?;
        check_file_size(bytes.len() as u64)?;
        self.spend_bytes(bytes.len() as u64)?;
        Ok(bytes)
    }

    pub fn spend_bytes(&mut self, bytes: u64) -> Result<(), Problem> {
        spend(&mut self.bytes, bytes, TOTAL_BYTES).ok_or(Problem::InputTooLarge)
    }

    pub fn bytes_left(&self) -> u64 {
        TOTAL_BYTES.saturating_sub(self.bytes)
    }

    pub fn spend_entry(&mut self) -> Result<(), Problem> {
        spend(&mut self.entries, 1, ENTRIES).ok_or(Problem::TooManyEntries)
    }

    pub fn spend_value(&mut self) -> Result<(), Problem> {
        spend(&mut self.values, 1, VALUES).ok_or(Problem::TooManyValues)
    }

    /// The values read so far are no longer held.
    pub fn release_values(&mut self) {
        self.values = 0;
    }

    pub fn spend_on_alias(&mut self, bytes: u64) -> Result<(), Problem> {
        spend(&mut self.alias_bytes, bytes, ALIAS_BYTES).ok_or(Problem::AliasesTooLarge)
    }
}

fn spend(used: &mut u64, amount: u64, limit: u64) -> Option<()> {
    *used = used.saturating_add(amount);
    (*used <= limit).then_some(())
}

pub(super) fn check_file_size(bytes: u64) -> Result<(), Problem> {
    if bytes > FILE_BYTES { Err(Problem::FileTooLarge) } else { Ok(()) }
}

/// Checks a list or mapping that has `depth` others around it.
pub(super) fn check_depth(depth: usize) -> Result<(), Problem> {
    if depth >= DEPTH { Err(Problem::TooDeep) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_can_be_reached_but_not_passed() {
        let mut budget =
            Budget { bytes: TOTAL_BYTES - 3, entries: ENTRIES - 1, values: VALUES - 1, alias_bytes: 0 };
        assert_eq!(budget.read(&b"abc"[..]).unwrap(), b"abc");
        assert!(matches!(budget.read(&b"d"[..]), Err(Problem::InputTooLarge)));
        budget.spend_entry().unwrap();
        assert!(matches!(budget.spend_entry(), Err(Problem::TooManyEntries)));
        budget.spend_value().unwrap();
        assert!(matches!(budget.spend_value(), Err(Problem::TooManyValues)));
        budget.spend_on_alias(ALIAS_BYTES).unwrap();
        assert!(matches!(budget.spend_on_alias(u64::MAX), Err(Problem::AliasesTooLarge)));
    }
}
