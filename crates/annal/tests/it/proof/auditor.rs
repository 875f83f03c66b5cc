//! What an auditor would write from `docs/seals.md` and RFC 9162, sharing no code with the product.

use annal::{StoredEvent, Timestamp};
use ed25519_dalek::{Signature, VerifyingKey};
use hex::FromHex;
use serde_json::Value;
use sha2::{Digest, Sha256};

pub type Hash = [u8; 32];

fn sha256(parts: &[&[u8]]) -> Hash {
    Sha256::digest(parts.concat()).into()
}

pub fn leaf_hash(event: &StoredEvent) -> Hash {
    let count = |count: usize| u32::try_from(count).unwrap().to_be_bytes().to_vec();
    let text = |text: &str| [count(text.len()), text.into()].concat();
    let given = &event.given;
    let flags = [
        event.ends_append,
        given.data.is_json(),
        given.claims_json(),
        given.metadata.is_json(),
        given.stream.starts_with('$'),
        event.redacted,
    ];
    let mut leaf = vec![1, flags.iter().rev().fold(0, |bits, &bit| bits * 2 + u8::from(bit))];
    leaf.extend([event.position, event.version, event.mark.0].map(u64::to_be_bytes).concat());
    leaf.extend(event.recorded_at.micros().to_be_bytes());
    leaf.extend(given.occurred_at.unwrap_or(event.recorded_at).micros().to_be_bytes());
    leaf.extend(event.id().as_bytes());
    leaf.extend(given.schema_version.to_be_bytes());
    leaf.extend(sha256(&[given.metadata.as_bytes()]));
    leaf.extend(sha256(&[given.data.as_bytes()]));
    leaf.extend([&*given.stream, &given.event_type, &given.content_type].map(text).concat());
    leaf.extend(count(given.tags.len()));
    leaf.extend(given.tags.iter().flat_map(|tag| text(tag)));
    leaf.extend(count(given.personal.len()));
    for field in &given.personal {
        leaf.extend([text(&field.pointer), text(&field.subject)].concat());
    }
    match &event.key {
        Some(key) => leaf.extend([count(1), text(&key.key), key.fingerprint.0.into()].concat()),
        None => leaf.extend(count(0)),
    }
    sha256(&[&[0], &leaf])
}

fn split(leaves: &[Hash]) -> (&[Hash], &[Hash]) {
    leaves.split_at(leaves.len().next_power_of_two() / 2)
}

/// MTH, of section 2.1.1.
pub fn root(leaves: &[Hash]) -> Hash {
    match leaves {
        [] => sha256(&[]),
        [leaf] => *leaf,
        _ => sha256(&[&[1], &root(split(leaves).0), &root(split(leaves).1)]),
    }
}

/// PATH, of section 2.1.3.1.
pub fn path(index: usize, leaves: &[Hash]) -> Vec<Hash> {
    if leaves.len() == 1 {
        return Vec::new();
    }
    let (left, right) = split(leaves);
    match index.checked_sub(left.len()) {
        None => [path(index, left), vec![root(right)]].concat(),
        Some(index) => [path(index, right), vec![root(left)]].concat(),
    }
}

pub fn signature_holds(seal: &Value) -> bool {
    let text = |name: &str| seal[name].as_str().unwrap();
    let size = seal["size"].as_u64().unwrap().to_be_bytes();
    let time = text("sealed_at").parse::<Timestamp>().unwrap().micros().to_be_bytes();
    let message =
        [&b"annal seal\x01"[..], &size, &hex::decode(text("root")).unwrap(), &time].concat();
    let key = VerifyingKey::from_bytes(&FromHex::from_hex(text("public_key")).unwrap()).unwrap();
    let signature = Signature::from_bytes(&FromHex::from_hex(text("signature")).unwrap());
    key.verify_strict(&message, &signature).is_ok()
}
