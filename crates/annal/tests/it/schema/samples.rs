use std::{fs, path::Path};

use annal::testkit::Samples;

use super::*;

#[test]
fn the_committed_samples_of_every_version_are_read() -> Result<()> {
    Samples::<Payment>::in_folder("tests/samples").example(legacy_charge(700)).check()
}

#[derive(Event, Serialize, Deserialize)]
#[event(name = "shop/paid.v9")]
struct Paid {
    amount: i64,
}

fn files(folder: &Path) -> Vec<String> {
    let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string();
    let mut names: Vec<_> = fs::read_dir(folder).unwrap().flat_map(name).collect();
    names.sort();
    names
}

#[track_caller]
fn fails_with<E: DomainEvent>(samples: Samples<E>, expected: &str) {
    let error = samples.check().unwrap_err().to_string();
    assert!(error.contains(expected), "{error}");
}

#[test]
fn recording_adds_what_is_missing_and_changes_nothing() -> Result<()> {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("samples");
    let samples = |amount| Samples::<Paid>::in_folder(&folder).example(Paid { amount });
    fails_with(Samples::<Paid>::in_folder(&folder), "there is no sample");
    fails_with(samples(1), "no sample holds its example");
    assert!(!folder.exists());

    samples(1).record()?;
    let (first, as_saved) =
        (folder.join("shop%2Fpaid.v9.v1.json"), "\u{feff}{\r\n \"amount\": 1\r\n}\r\n");
    assert_eq!(fs::read_to_string(&first).unwrap(), r#"{"amount":1}"#);
    fs::write(&first, as_saved).unwrap();
    fails_with(samples(2), "no sample holds its example");

    let both = samples(1).example(Paid { amount: 2 });
    both.record()?;
    assert_eq!(files(&folder), ["shop%2Fpaid.v9.v1-2.json", "shop%2Fpaid.v9.v1.json"]);
    assert_eq!(fs::read_to_string(&first).unwrap(), as_saved);
    both.check()
}

#[test]
fn a_change_that_breaks_a_sample_fails_until_it_has_an_upcaster() -> Result<()> {
    #[derive(Event, Serialize, Deserialize)]
    #[event(name = "Paid", ignore_unknown_fields)]
    struct Lenient {
        total: Option<i64>,
    }
    #[derive(Event, Serialize, Deserialize)]
    #[event(name = "Paid", version = 2)]
    struct Raised {
        total: i64,
    }
    #[derive(Event, Serialize, Deserialize)]
    #[event(name = "Paid", version = 2, upcasters = earlier)]
    struct Mended {
        total: i64,
    }
    fn earlier() -> Upcasters {
        Upcasters::new().json(("Paid", 1), |data| Ok(data.rename("/amount", "/total")?))
    }
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let mended = || Samples::<Mended>::in_folder(folder).example(Mended { total: 1 });
    fs::write(folder.join("README.md"), "Never edit these.").unwrap();
    fs::write(folder.join("Paid.v1.json"), r#"{"amount":1}"#).unwrap();

    let lenient = || Samples::<Lenient>::in_folder(folder);
    fails_with(lenient(), r#"Paid.v1.json: Paid ignores field "amount""#);
    lenient().allow_ignored("Paid", "amount").check()?;
    fails_with(Samples::<Raised>::in_folder(folder), "no upcaster takes version 1");
    mended().record()?;
    mended().check()?;

    fs::remove_file(folder.join("Paid.v1.json")).unwrap();
    fails_with(mended(), "Paid.v1: there is no sample");
    fs::write(folder.join("Paid.json"), "{}").unwrap();
    fails_with(mended(), "Paid.json: name a sample like");
    Ok(())
}
