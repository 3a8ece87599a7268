//! Quick ways through short text, for which a library call costs more than the work.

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

/// For text that follows the opening quote of a JSON string: the string's length. `None` if it has an escape or a
/// control character, and also if it ends in the last 15 bytes.
#[inline(always)]
pub(super) fn plain_string_length(text: &[u8]) -> Option<usize> {
    for (index, chunk) in text.as_chunks::<16>().0.iter().enumerate() {
        // With no branch in it, this loop compiles to vector instructions.
        let mut ends = [0; 16];
        for (end, byte) in ends.iter_mut().zip(chunk) {
            *end = if (*byte == b'"') | (*byte == b'\\') | (*byte < b' ') { u8::MAX } else { 0 };
        }
        let found = u128::from_le_bytes(ends);
        if found != 0 {
            let at = found.trailing_zeros() as usize / 8;
            return (chunk[at % 16] == b'"').then_some(16 * index + at);
        }
    }
    None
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
            let text = Vec::from_iter((0..random.usize(1..50)).map(|_| *random.choice(signs).unwrap()));
            let mut other = text.clone();
            other[random.usize(..text.len())] ^= random.u8(..2);
            assert_eq!(is_same(&text, &other), text == other);
            let end = text.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '));
            assert_eq!(plain_string_length(&text), end.filter(|end| text[*end] == b'"' && *end < text.len() / 16 * 16));
            found[0] += usize::from(plain_string_length(&text).is_some());
            if let Some((number, count)) = plain_integer(&text) {
                assert_eq!(serde_json::from_slice::<i64>(&text[..count]).ok(), Some(number));
                found[1] += 1;
            }
        }
        assert!(found.iter().all(|count| *count > 1000), "{found:?}");
    }
}
