//! JSON that can be edited without touching the rest of it.

use std::{borrow::Cow, fmt};

use annal_core::{Error, Result};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, MapAccess, Visitor},
};
use serde_json::value::{RawValue, to_raw_value};

use crate::{Personal, personal::FORGOTTEN};

/// Room for most events, so that their fields and text are allocated once.
const USUAL_FIELDS: usize = 16;
const USUAL_BYTES: usize = 512;

/// An event's data, or a part of it, in an upcaster. Values keep their exact text, so `700.00` and
/// a 30-digit integer survive being moved. Places are JSON pointers, such as `/lines/0/price`.
///
/// An erased value stays forgotten whatever is done inside it. Every place in it reads as forgotten,
/// and it has no items, so an upcaster works the same after an erasure. [`Self::get`] must ask for a
/// [`Personal`] there.
#[derive(Clone, Debug)]
pub struct Json<'a>(Node<'a>);

/// A value stays as text until a pointer leads into it.
#[derive(Clone, Debug)]
enum Node<'a> {
    Text(Cow<'a, RawValue>),
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
    Array(Vec<Json<'a>>),
    /// An erased value, with somewhere to put the items that are added to it.
    Forgotten(Vec<Json<'a>>),
}

impl<'a> Json<'a> {
    /// An object with no fields.
    pub fn object() -> Self {
        Self(Node::Object(Vec::new()))
    }

    /// Whether there is a value at `pointer`.
    pub fn has(&mut self, pointer: &str) -> Result<bool> {
        Ok(self.find(pointer, pointer)?.is_some())
    }

    /// The value at `pointer`. A missing one reads as `null`, so ask for an `Option` if it may be.
    pub fn get<T: DeserializeOwned>(&mut self, pointer: &str) -> Result<T> {
        let read = match self.find(pointer, pointer)? {
            None => return serde_json::from_str("null").map_err(|_| missing(pointer)),
            Some(Self(Node::Text(text))) => serde_json::from_str(text.get()),
            Some(value) => value.to_bytes().and_then(|bytes| serde_json::from_slice(&bytes)),
        };
        read.map_err(|cause| Error::invalid(pointer, cause))
    }

    /// Sets a field, and makes the objects that lead to it. `value` may be another `Json`.
    pub fn set(&mut self, pointer: &str, value: impl Serialize) -> Result<()> {
        let text = to_raw_value(&value).map_err(|cause| Error::invalid(pointer, cause))?;
        self.put(pointer, pointer, Self(Node::Text(Cow::Owned(text)))).map(drop)
    }

    /// Removes a field, and gives its value. It is an error if there is none.
    pub fn remove(&mut self, pointer: &str) -> Result<Self> {
        let (parent, name) = pointer.rsplit_once('/').ok_or_else(|| not_a_pointer(pointer))?;
        let parent = self.find(pointer, parent)?.ok_or_else(|| missing(pointer))?;
        if let Node::Forgotten(_) = parent.open(pointer)? {
            return Ok(Self(Node::Forgotten(Vec::new())));
        }
        let (fields, name) = (parent.fields(pointer)?, unescape(name));
        let place = fields.iter().position(|(field, _)| *field == name);
        Ok(fields.remove(place.ok_or_else(|| missing(pointer))?).1)
    }

    /// Moves a field. It is an error if `from` is missing, or if `to` is not.
    pub fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        let value = self.remove(from)?;
        match self.put(to, to, value)? {
            Some(_) => Err(Error::invalid(to, "already has a value, which would be lost")),
            None => Ok(()),
        }
    }

    /// The items of the array at `pointer`.
    pub fn items(&mut self, pointer: &str) -> Result<&mut Vec<Self>> {
        match self.find(pointer, pointer)?.ok_or_else(|| missing(pointer))?.open(pointer)? {
            Node::Array(items) | Node::Forgotten(items) => Ok(items),
            _ => Err(Error::invalid(pointer, "is not an array")),
        }
    }

    pub(super) fn parse(data: &'a [u8]) -> Result<Self> {
        let not_json =
            |cause: &dyn fmt::Display| Error::invalid("data", format!("not JSON: {cause}"));
        let text = str::from_utf8(data).map_err(|cause| not_json(&cause))?;
        // An upcaster is about to look inside, so checking the text first would be a wasted pass.
        let node = split(text).unwrap_or_else(|| serde_json::from_str(text).map(borrowed));
        node.map(Self).map_err(|cause| not_json(&cause))
    }

    pub(super) fn to_bytes(&self) -> serde_json::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(USUAL_BYTES);
        serde_json::to_writer(&mut bytes, self).map(|()| bytes)
    }

    /// Follows `path`, which is `pointer` or its beginning.
    fn find(&mut self, pointer: &str, path: &str) -> Result<Option<&mut Self>> {
        if path.is_empty() {
            return Ok(Some(self));
        }
        let (name, rest) = first_step(pointer, path)?;
        if let Node::Forgotten(_) = self.open(pointer)? {
            return Ok(Some(self));
        }
        let child = match &mut self.0 {
            Node::Object(fields) => {
                fields.iter_mut().find(|(field, _)| *field == name).map(|(_, value)| value)
            }
            Node::Array(items) => name.parse().ok().and_then(|index: usize| items.get_mut(index)),
            Node::Text(_) | Node::Forgotten(_) => None,
        };
        child.map_or(Ok(None), |child| child.find(pointer, rest))
    }

    /// Puts `value` at `path`, which is `pointer` or its end, and gives what was there.
    fn put(&mut self, pointer: &str, path: &str, value: Self) -> Result<Option<Self>> {
        if path.is_empty() {
            return Ok(Some(std::mem::replace(self, value)));
        }
        let (name, rest) = first_step(pointer, path)?;
        match self.open(pointer)? {
            Node::Array(items) => {
                let item = name.parse().ok().and_then(|index: usize| items.get_mut(index));
                return item.ok_or_else(|| missing(pointer))?.put(pointer, rest, value);
            }
            Node::Forgotten(_) => return Ok(None),
            Node::Object(_) | Node::Text(_) => {}
        }
        let fields = self.fields(pointer)?;
        if let Some((_, child)) = fields.iter_mut().find(|(field, _)| *field == name) {
            return child.put(pointer, rest, value);
        }
        let mut child = Self::object();
        child.put(pointer, rest, value)?;
        fields.push((Cow::Owned(name.into_owned()), child));
        Ok(None)
    }

    fn fields(&mut self, pointer: &str) -> Result<&mut Vec<(Cow<'a, str>, Self)>> {
        match self.open(pointer)? {
            Node::Object(fields) => Ok(fields),
            _ => Err(Error::invalid(pointer, "is not a field of an object")),
        }
    }

    /// Splits an object or array that is still text.
    fn open(&mut self, pointer: &str) -> Result<&mut Node<'a>> {
        let opened = match &self.0 {
            Node::Text(Cow::Borrowed(text)) => split(text.get()),
            Node::Text(Cow::Owned(text)) => {
                split(text.get()).map(|node| node.map(Node::into_owned))
            }
            _ => None,
        };
        if let Some(node) = opened {
            self.0 = node.map_err(|cause| Error::invalid(pointer, cause))?;
        }
        Ok(&mut self.0)
    }
}

impl Node<'_> {
    fn into_owned(self) -> Node<'static> {
        let own = |Json(node): Json<'_>| Json(node.into_owned());
        match self {
            Self::Text(text) => Node::Text(Cow::Owned(text.into_owned())),
            Self::Array(items) => Node::Array(items.into_iter().map(own).collect()),
            Self::Forgotten(_) => Node::Forgotten(Vec::new()),
            Self::Object(fields) => Node::Object(
                fields.into_iter().map(|(name, it)| (name.into_owned().into(), own(it))).collect(),
            ),
        }
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Node::Text(text) => text.serialize(serializer),
            Node::Object(fields) => serializer.collect_map(fields.iter().map(|(k, v)| (k, v))),
            Node::Array(items) => items.serialize(serializer),
            Node::Forgotten(_) => Personal::<()>::Forgotten.serialize(serializer),
        }
    }
}

fn borrowed(text: &RawValue) -> Node<'_> {
    Node::Text(Cow::Borrowed(text))
}

/// The parts of an object or an array, each still as text. `None` for any other value.
fn split(text: &str) -> Option<serde_json::Result<Node<'_>>> {
    if text == FORGOTTEN {
        return Some(Ok(Node::Forgotten(Vec::new())));
    }
    let mut json = serde_json::Deserializer::from_str(text);
    let node = match text.as_bytes().first()? {
        b'{' => json.deserialize_map(Fields),
        b'[' => Vec::deserialize(&mut json)
            .map(|items| Node::Array(items.into_iter().map(borrowed).map(Json).collect())),
        _ => return None,
    };
    Some(node.and_then(|node| json.end().map(|()| node)))
}

struct Fields;

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for Fields {
    type Value = Node<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Node<'de>, M::Error> {
        let mut fields = Vec::with_capacity(USUAL_FIELDS);
        while let Some((Name(name), value)) = map.next_entry()? {
            fields.push((name, Json(borrowed(value))));
        }
        Ok(Node::Object(fields))
    }
}

fn first_step<'p>(pointer: &str, path: &'p str) -> Result<(Cow<'p, str>, &'p str)> {
    let path = path.strip_prefix('/').ok_or_else(|| not_a_pointer(pointer))?;
    let (name, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
    Ok((unescape(name), rest))
}

fn unescape(name: &str) -> Cow<'_, str> {
    match name.contains('~') {
        true => name.replace("~1", "/").replace("~0", "~").into(),
        false => name.into(),
    }
}

fn missing(pointer: &str) -> Error {
    Error::invalid(pointer, "is missing")
}

fn not_a_pointer(pointer: &str) -> Error {
    Error::invalid(pointer, "is not a JSON pointer, which begins with '/'")
}
