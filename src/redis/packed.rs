//! A command that is built in the form in which it is sent. The `redis` crate's own copies each argument twice.

use super::resp::{Head, Replies};

#[derive(Default)]
pub struct Packed {
    count: usize,
    args: Vec<u8>,
    longest: usize,
}

impl Packed {
    pub fn clear(&mut self) {
        (self.count, self.longest) = (0, 0);
        self.args.clear();
    }

    #[inline(always)]
    pub fn arg(&mut self, arg: &str) -> &mut Packed {
        (self.count, self.longest) = (self.count + 1, self.longest.max(arg.len()));
        self.args.reserve(arg.len() + 32);
        push_head(b'$', arg.len(), &mut self.args);
        self.args.extend_from_slice(arg.as_bytes());
        self.args.extend_from_slice(b"\r\n");
        self
    }

    pub fn number(&mut self, number: impl itoa::Integer) -> &mut Packed {
        self.arg(itoa::Buffer::new().format(number))
    }

    pub fn longest_argument(&self) -> usize {
        self.longest
    }

    pub fn push_to(&self, out: &mut Vec<u8>) {
        push_head(b'*', self.count, out);
        out.extend_from_slice(&self.args);
    }

    pub fn words(&self) -> Vec<String> {
        let mut input = Replies::new(self.args.as_slice());
        let word = || {
            let (Head::Text(length), mut bytes) = (input.head().ok()?, Vec::new()) else { return None };
            input.text(length, &mut bytes).ok().and_then(|()| String::from_utf8(bytes).ok())
        };
        std::iter::from_fn(word).collect()
    }
}

#[inline(always)]
fn push_head(kind: u8, number: usize, out: &mut Vec<u8>) {
    let digit = |place: usize| b'0' + (number / place % 10) as u8;
    match number {
        0..10 => out.extend_from_slice(&[kind, digit(1), b'\r', b'\n']),
        10..100 => out.extend_from_slice(&[kind, digit(10), digit(1), b'\r', b'\n']),
        _ => {
            out.push(kind);
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            out.extend_from_slice(b"\r\n");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_packs_as_the_crate_does() {
        for length in [0, 9, 10, 99, 100, 1234] {
            let (words, mut packed, mut bytes) = (vec!["x".repeat(length); length + 1], Packed::default(), Vec::new());
            words.iter().fold(&mut packed, |packed, word| packed.arg(word)).push_to(&mut bytes);
            assert_eq!((bytes, packed.words()), (redis::Cmd::new().arg(&words).get_packed_command(), words));
        }
    }
}
