//! Short names for the places that changes were written to, by which `verify` tells a busy row from a wrong one. No I/O.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::engine::Part;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Touch {
    pub key: i64,
    /// [`Touch::WHOLE_KEY`], or a part of it.
    pub part: i32,
}

impl Touch {
    pub const WHOLE_KEY: i32 = 0;

    pub fn new(target: &str, key: &str, part: Part) -> Touch {
        let part = match part {
            Part::WholeKey => Touch::WHOLE_KEY,
            Part::Fields => 2,
            Part::Member(member) => xxh3_64_with_seed(member.as_bytes(), 2) as i32 | 1,
        };
        Touch { key: xxh3_64_with_seed(key.as_bytes(), xxh3_64_with_seed(target.as_bytes(), 0)).cast_signed(), part }
    }

    pub fn push_to(self, packed: &mut Vec<u8>) {
        packed.extend(self.key.to_le_bytes());
        packed.extend(self.part.to_le_bytes());
    }

    pub fn unpack(mut packed: &[u8]) -> impl Iterator<Item = Touch> {
        use bytes::Buf;
        std::iter::from_fn(move || {
            Some(Touch { key: packed.try_get_i64_le().ok()?, part: packed.try_get_i32_le().ok()? })
        })
    }
}
