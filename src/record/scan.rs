//! Quick ways through short text, for which a library call costs more than the work.

use bumpalo::collections::String as ArenaString;
use wide::u8x32;

use super::Arena;

/// As `==`.
#[inline(always)]
pub fn is_same(a: &[u8], b: &[u8]) -> bool {
    fn have_same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            0..2 => a.first() == b.first(),
            2..4 => have_same_ends::<2>(a, b),
            4..8 => have_same_ends::<4>(a, b),
            8..=16 => have_same_ends::<8>(a, b),
            _ => a == b,
        }
}

/// A text that many others are expected to start with.
pub(super) struct Prefix<'a> {
    text: &'a [u8],
    /// Its first 16 bytes, and the bits that they take.
    head: u128,
    mask: u128,
}

impl<'a> Prefix<'a> {
    pub fn of(parts: &[&str], arena: &'a Arena) -> Prefix<'a> {
        let mut text = ArenaString::with_capacity_in(parts.iter().map(|part| part.len()).sum(), arena);
        parts.iter().for_each(|part| text.push_str(part));
        let text = text.into_bump_str().as_bytes();
        let (head, mask) =
            text.iter().take(16).rfold((0, 0), |(head, mask), byte| (head << 8 | u128::from(*byte), mask << 8 | 0xFF));
        Prefix { text, head, mask }
    }

    /// As `strip_prefix`.
    #[inline(always)]
    pub fn strip_from<'t>(&self, text: &'t str) -> Option<&'t str> {
        let (found, rest) = text.split_at_checked(self.text.len())?;
        match text.as_bytes().first_chunk() {
            Some(head) if found.len() <= 16 => u128::from_le_bytes(*head) & self.mask == self.head,
            _ => is_same(found.as_bytes(), self.text),
        }
        .then_some(rest)
    }
}

/// For text that follows the opening quote of a JSON string: the string's length. `None` if it has an escape or a
/// control character.
#[inline(always)]
pub(super) fn plain_string_length(text: &[u8]) -> Option<usize> {
    let (chunks, tail) = text.as_chunks::<32>();
    for (index, chunk) in chunks.iter().enumerate() {
        let bytes = u8x32::from_array(*chunk);
        let quotes = bytes.simd_eq(u8x32::splat(b'"')).to_bitmask();
        let others = bytes.simd_eq(u8x32::splat(b'\\')) | bytes.min(u8x32::splat(b' ' - 1)).simd_eq(bytes);
        let (quote, other) = (quotes.trailing_zeros(), others.to_bitmask().trailing_zeros());
        if quote != other {
            return (quote < other).then_some(32 * index + quote as usize);
        }
    }
    let end = tail.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
    (tail[end] == b'"').then_some(32 * chunks.len() + end)
}

/// The number of up to 18 digits that a JSON member starts with, and their count. `None` for any other value.
#[inline(always)]
pub(super) fn plain_integer(text: &[u8]) -> Option<(i64, usize)> {
    let mut number = 0;
    for (count, &byte) in text.iter().enumerate().take(19) {
        match byte {
            b'0'..=b'9' if count < 18 && (count == 0 || number != 0) => number = 10 * number + i64::from(byte - b'0'),
            b',' | b'}' if count > 0 => return Some((number, count)),
            _ => break,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_agrees_with_the_long_way() {
        let (mut random, mut found) = (fastrand::Rng::with_seed(1), [0; 2]);
        for _ in 0..50_000 {
            let signs = random.choice([&b"aaaa\"\\\n #!]\xff\x80"[..], b"0123456789999,}.", b"a"]).unwrap();
            let text = Vec::from_iter((0..random.usize(1..90)).map(|_| *random.choice(signs).unwrap()));
            let mut other = text.clone();
            other[random.usize(..text.len())] ^= random.u8(..2);
            assert_eq!(is_same(&text, &other), text == other);
            let end = text.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '));
            assert_eq!(plain_string_length(&text), end.filter(|end| text[*end] == b'"'));
            let (ascii, arena) = (String::from_utf8_lossy(&text).replace('\u{FFFD}', "?"), Arena::new());
            let start = String::from_utf8_lossy(&other[..random.usize(..=other.len())]);
            assert_eq!(Prefix::of(&[&start], &arena).strip_from(&ascii), ascii.strip_prefix(&*start));
            found[0] += usize::from(plain_string_length(&text).is_some());
            if let Some((number, count)) = plain_integer(&text) {
                assert_eq!(serde_json::from_slice::<i64>(&text[..count]).ok(), Some(number));
                found[1] += 1;
            }
        }
        assert!(found.iter().all(|count| *count > 1000), "{found:?}");
    }
}
