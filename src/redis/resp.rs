//! Reads Redis's replies. The `redis` crate's own reader cannot stop keeping a reply that has grown too large.

use std::io::{self, BufRead, ErrorKind, Read};

use redis::Value;

/// No command that we send has a deeper reply.
const MAX_NESTING: usize = 16;
const SHORT_LINE: usize = 24;
/// A list starts with room for up to so many parts, whatever the reply announces.
const USUAL_PARTS: usize = 4096;

/// The first line of a reply, or of a part of one.
pub enum Head {
    /// So many bytes follow.
    Text(usize),
    /// So many parts follow.
    List(usize),
    Whole(Value),
}

impl Head {
    #[inline(always)]
    fn parse(line: &[u8]) -> io::Result<Head> {
        let closed = || io::Error::new(ErrorKind::UnexpectedEof, "it has closed the connection");
        Ok(match line.strip_suffix(b"\r\n").ok_or_else(closed)? {
            b"+OK" | b"+QUEUED" => Head::Whole(Value::Okay),
            b"$-1" | b"*-1" => Head::Whole(Value::Nil),
            [b'$', digits @ ..] => Head::Text(length(digits)?),
            [b'*', digits @ ..] => Head::List(length(digits)?),
            [b':', digits @ ..] => Head::Whole(Value::Int(number(digits)?)),
            _ => Head::Whole(redis::parse_redis_value(line).map_err(|_| unexpected())?),
        })
    }
}

pub struct Replies<R> {
    pub input: R,
    line: Vec<u8>,
}

impl<R: BufRead> Replies<R> {
    pub fn new(input: R) -> Replies<R> {
        Replies { input, line: Vec::new() }
    }

    /// A socket with a timeout is interrupted when the process is stopped and continued.
    pub fn buffered(&mut self) -> io::Result<&[u8]> {
        loop {
            match self.input.fill_buf().map(<[u8]>::is_empty) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                is_closed => return if is_closed? { Ok(&[]) } else { self.input.fill_buf() },
            }
        }
    }

    pub fn head(&mut self) -> io::Result<Head> {
        // Most lines are short, and whole in the buffer.
        let buffered = self.buffered()?;
        if let Some(end) = buffered.iter().take(SHORT_LINE).position(|byte| *byte == b'\n') {
            let head = Head::parse(&buffered[..=end]);
            self.input.consume(end + 1);
            return head;
        }
        self.line.clear();
        self.input.read_until(b'\n', &mut self.line)?;
        Head::parse(&self.line)
    }

    /// Adds the bytes of a [`Head::Text`] to `out`.
    pub fn text(&mut self, length: usize, out: &mut Vec<u8>) -> io::Result<()> {
        let mut left = length;
        while left > 0 {
            let buffered = self.buffered()?;
            let part = left.min(buffered.len());
            if part == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            out.extend_from_slice(&buffered[..part]);
            self.input.consume(part);
            left -= part;
        }
        self.input.read_exact(&mut [0; 2])
    }

    pub fn skip_text(&mut self, length: usize) -> io::Result<()> {
        io::copy(&mut self.input.by_ref().take(length as u64), &mut io::sink())?;
        self.input.read_exact(&mut [0; 2])
    }

    pub fn value(&mut self) -> io::Result<Value> {
        self.nested(0)
    }

    pub fn values(&mut self, count: usize) -> io::Result<Vec<Value>> {
        self.parts(count, 0)
    }

    fn parts(&mut self, count: usize, depth: usize) -> io::Result<Vec<Value>> {
        let mut values = Vec::with_capacity(count.min(USUAL_PARTS));
        while values.len() < count {
            let buffered = self.buffered()?;
            let mut unread = Unread(buffered);
            values.extend(std::iter::from_fn(|| unread.write_reply()).take(count - values.len()));
            match buffered.len() - unread.0.len() {
                0 => values.push(self.nested(depth)?),
                read => self.input.consume(read),
            }
        }
        Ok(values)
    }

    fn nested(&mut self, depth: usize) -> io::Result<Value> {
        match self.head()? {
            Head::Whole(value) => Ok(value),
            Head::List(_) if depth == MAX_NESTING => Err(unexpected()),
            Head::List(count) => self.parts(count, depth + 1).map(Value::Array),
            Head::Text(length) => {
                let mut bytes = Vec::new();
                self.text(length, &mut bytes).map(|()| Value::BulkString(bytes))
            }
        }
    }
}

/// The rest of a reply that is in memory. Each method gives `None` if something else comes next, or only a part of it.
pub struct Unread<'b>(pub &'b [u8]);

impl<'b> Unread<'b> {
    /// Returns how many parts follow.
    #[inline]
    pub fn list(&mut self) -> Option<usize> {
        self.head(b'*')
    }

    #[inline]
    pub fn text(&mut self) -> Option<&'b [u8]> {
        let length = self.head(b'$')?;
        self.0.split_off(..length + 2).map(|with_line_end| &with_line_end[..length])
    }

    /// What a write is mostly answered with, as it is queued and as it is run.
    #[inline]
    fn write_reply(&mut self) -> Option<Value> {
        if let Some(rest) = self.0.strip_prefix(b"+QUEUED\r\n") {
            self.0 = rest;
            return Some(Value::Okay);
        }
        self.head(b':').map(|count| Value::Int(count as i64))
    }

    #[inline(always)]
    fn head(&mut self, kind: u8) -> Option<usize> {
        const MAX_DIGITS: usize = 9;
        let (line, mut number) = (self.0.strip_prefix(&[kind])?, 0);
        for (at, byte) in line.iter().enumerate().take(MAX_DIGITS + 1) {
            if !byte.is_ascii_digit() {
                self.0 = line[at..].strip_prefix(b"\r\n").filter(|_| at > 0)?;
                return Some(number);
            }
            number = 10 * number + usize::from(byte - b'0');
        }
        None
    }
}

fn length(digits: &[u8]) -> io::Result<usize> {
    let next =
        |length: usize, digit: &u8| length.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)? as usize);
    digits.iter().try_fold(0, next).ok_or_else(unexpected)
}

fn number<T: std::str::FromStr>(digits: &[u8]) -> io::Result<T> {
    str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).ok_or_else(unexpected)
}

/// Does not quote the reply, which may hold a row's values.
pub fn unexpected() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "its reply is not one that Redis would give")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupted_read_goes_on() {
        struct Interrupting<'b>(&'b [u8], bool);
        impl Read for Interrupting<'_> {
            fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
                self.1 = !self.1;
                if self.1 { Err(ErrorKind::Interrupted.into()) } else { self.0.read(&mut out[..1]) }
            }
        }
        let reply = b"*2\r\n$2\r\nab\r\n:7\r\n";
        let read = Replies::new(io::BufReader::new(Interrupting(reply, false))).value();
        assert_eq!(read.unwrap(), redis::parse_redis_value(reply).unwrap());
    }

    #[test]
    fn replies_are_the_same_however_they_arrive() {
        let replies = b"+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n:20\r\n:0\r\n:5\r\n";
        for size in 1..=replies.len() {
            let mut input = Replies::new(io::BufReader::with_capacity(size, &replies[..]));
            let executed = Value::Array(vec![Value::Int(20), Value::Int(0)]);
            assert_eq!(input.values(4).unwrap(), [Value::Okay, Value::Okay, Value::Okay, executed]);
            assert_eq!(input.value().unwrap(), Value::Int(5));
        }
    }

    #[test]
    fn a_reply_is_read_whole_or_not_at_all() {
        let reply = b"*7\r\n$4\r\na\r\nb\r\n:-7\r\n:20\r\n:12345678901\r\n*-1\r\n+hash\r\n-ERR no\r\n";
        assert_eq!(Replies::new(&reply[..]).value().unwrap(), redis::parse_redis_value(reply).unwrap());
        assert!((0..reply.len()).all(|length| Replies::new(&reply[..length]).value().is_err()));
    }
}
