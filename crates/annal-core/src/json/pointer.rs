//! Finding the values at JSON pointers (RFC 6901), all in one pass over the text.

use std::{io::Write, ops::Range};

use crate::limits;

/// Finds values in one text after another, and reuses its memory.
#[derive(Debug, Default)]
pub struct Locator {
    /// The pointers' indexes, in byte order of the pointers.
    order: Vec<usize>,
    /// The pointer of the value being looked at.
    path: Vec<u8>,
    found: Vec<(usize, Range<usize>)>,
}

impl Locator {
    /// The bytes that hold each value at one of `pointers`, with that pointer's index, in the order
    /// of the text. A repeated field is found each time, and a value inside a found one never.
    ///
    /// What is found in text that is not JSON has no meaning.
    pub fn find(&mut self, json: &[u8], pointers: &[&str]) -> &[(usize, Range<usize>)] {
        self.order.clear();
        self.order.extend(0..pointers.len());
        self.order.sort_unstable_by_key(|&index| pointers.get(index));
        self.path.clear();
        self.found.clear();
        self.visit(&mut Cursor { json, at: 0 }, pointers, 0);
        &self.found
    }

    /// The first pointer that begins with the path.
    #[inline]
    fn next_pointer<'a>(&self, pointers: &[&'a str]) -> Option<(usize, &'a str)> {
        let text = |index: usize| pointers.get(index).copied().unwrap_or_default();
        let place = self.order.partition_point(|&index| text(index).as_bytes() < &*self.path);
        let index = *self.order.get(place)?;
        text(index).as_bytes().starts_with(&self.path).then(|| (index, text(index)))
    }

    fn visit(&mut self, text: &mut Cursor<'_>, pointers: &[&str], depth: usize) -> Option<()> {
        let (first, start) = (text.peek()?, text.at);
        match self.next_pointer(pointers) {
            Some((index, pointer)) if pointer.len() == self.path.len() => {
                text.skip_value()?;
                self.found.push((index, start..text.at));
                Some(())
            }
            Some(_) if matches!(first, b'{' | b'[') && depth < limits::JSON_DEPTH => {
                self.visit_members(text, pointers, depth)
            }
            _ => text.skip_value(),
        }
    }

    fn visit_members(
        &mut self,
        text: &mut Cursor<'_>,
        pointers: &[&str],
        depth: usize,
    ) -> Option<()> {
        let (is_array, parent_bytes) = (text.take()? == b'[', self.path.len());
        if matches!(text.peek()?, b']' | b'}') {
            return text.take().map(drop);
        }
        for index in 0_usize.. {
            self.path.truncate(parent_bytes);
            self.path.push(b'/');
            if is_array {
                write!(self.path, "{index}").ok()?;
            } else {
                text.peek()?;
                self.push_name(text.string()?);
                text.take()?;
            }
            self.visit(text, pointers, depth + 1)?;
            if text.take()? != b',' {
                break;
            }
        }
        Some(())
    }

    #[inline]
    fn push_name(&mut self, quoted: &[u8]) {
        if !quoted.iter().any(|byte| matches!(byte, b'\\' | b'/' | b'~')) {
            return self.path.extend(quoted.get(1..quoted.len() - 1).unwrap_or_default());
        }
        match serde_json::from_slice::<String>(quoted) {
            Ok(name) => self.path.extend(name.replace('~', "~0").replace('/', "~1").bytes()),
            // Half a surrogate pair. No pointer holds this byte.
            Err(_) => self.path.push(0xff),
        }
    }
}

struct Cursor<'a> {
    json: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    /// Moves to the next byte that is not white space.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.json.get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn take(&mut self) -> Option<u8> {
        self.peek().inspect(|_| self.at += 1)
    }

    /// Takes the string that begins here, with its quotes.
    #[inline]
    fn string(&mut self) -> Option<&'a [u8]> {
        let start = self.at;
        loop {
            self.at += 1;
            self.at += memchr::memchr2(b'"', b'\\', self.json.get(self.at..)?)? + 1;
            if self.json.get(self.at - 1) == Some(&b'"') {
                return self.json.get(start..self.at);
            }
        }
    }

    fn skip_value(&mut self) -> Option<()> {
        let mut depth = 0_usize;
        loop {
            match self.peek()? {
                b'"' => _ = self.string()?,
                b'{' | b'[' => (depth, self.at) = (depth + 1, self.at + 1),
                b'}' | b']' => (depth, self.at) = (depth.checked_sub(1)?, self.at + 1),
                b',' | b':' => self.at += 1,
                _ => {
                    let ends = |byte: &u8| matches!(byte, b',' | b'}' | b']' | ..=b' ');
                    let rest = self.json.get(self.at + 1..)?;
                    self.at += 1 + rest.iter().position(ends).unwrap_or(rest.len());
                }
            }
            if depth == 0 {
                return Some(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find<'a>(json: &'a str, pointers: &[&str]) -> Vec<(usize, &'a str)> {
        let found = Locator::default().find(json.as_bytes(), pointers).to_vec();
        found.into_iter().map(|(index, range)| (index, &json[range])).collect()
    }

    #[test]
    fn pointers_find_the_exact_text() {
        let json = r#" {"a/b": [1.0 , {"n": 700.00}, []], "s": "\\\"}", "\u007a": null, "": {}} "#;
        let pointers = ["/z", "/a~1b/1/n", "/a~1b/3", "z", "/s", "/", "/a~1b/00", "/a~1b/0"];
        let expected = [(7, "1.0"), (1, "700.00"), (4, r#""\\\"}""#), (0, "null"), (5, "{}")];
        assert_eq!(find(json, &pointers), expected);
        assert_eq!(find(json, &["", "/s"]), [(0, json.trim())]);
        assert_eq!(find("7", &[""]), [(0, "7")]);
    }

    #[test]
    fn a_repeated_field_is_found_each_time_and_a_longer_name_is_not() {
        let json = r#"{"a":{"b":1},"a-":{"b":2},"a":{"b":3,"bc":4}}"#;
        assert_eq!(find(json, &["/a/b", "/a-/c"]), [(0, "1"), (0, "3")]);
    }

    #[test]
    fn broken_text_ends_the_search() {
        let json = r#"{"a":[1,{"b":"\"x"}],"c":true}"#;
        for end in 0..json.len() - 2 {
            assert_ne!(find(&json[..end], &["/a/1/b", "/c"]).last(), Some(&(1, "true")));
        }
    }
}
