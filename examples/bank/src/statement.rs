//! Reads a file of transactions, all of it, before anything is posted.

use std::collections::HashMap;

use annal::Timestamp;
use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;
use jiff::{civil::Date, tz::TimeZone};

use crate::{
    account::AccountEvent,
    money::{is_digits, parse_cents},
};

const COLUMNS: [&str; 5] = ["trans_id", "account_id", "date", "type", "amount"];
const DELIMITERS: [u8; 4] = *b";,\t|";
/// Room for a title above the header.
const HEADER_WITHIN_ROWS: usize = 20;

pub struct Row {
    pub line: u64,
    pub id: u64,
    pub posting: Posting,
}

#[derive(Clone, PartialEq)]
pub struct Posting {
    pub account: u64,
    pub date: Timestamp,
    pub event: AccountEvent,
}

pub fn read(bytes: &[u8]) -> Result<Vec<Row>> {
    // Only digits and three ASCII words are used, so other text may be in any code page.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (header, records) =
        DELIMITERS.into_iter().find_map(|it| find_header(&text, it)).with_context(|| {
            format!("there is no header that names the columns {}", COLUMNS.join(", "))
        })?;
    let mut places = [0; COLUMNS.len()];
    for (place, name) in places.iter_mut().zip(COLUMNS) {
        let mut found = header.iter().enumerate().filter(|(_, it)| is_named(it, name));
        *place = found.next().with_context(|| format!("the header has no column {name:?}"))?.0;
        ensure!(found.next().is_none(), "the header has two columns {name:?}");
    }

    let (mut rows, mut seen) = (Vec::new(), HashMap::new());
    for record in records {
        let record = record?;
        if record.iter().all(str::is_empty) || record == header {
            continue;
        }
        let line = line_of(&record, &text);
        let (id, posting) =
            parse(&record, header.len(), places).with_context(|| format!("line {line}"))?;
        let (first_line, first) = seen.entry(id).or_insert_with(|| (line, posting.clone()));
        ensure!(
            *first == posting,
            "line {line}: trans_id {id} is another transaction on line {first_line}"
        );
        rows.push(Row { line, id, posting });
    }
    Ok(rows)
}

type Records<'a> = csv::StringRecordsIntoIter<&'a [u8]>;

fn find_header(text: &str, delimiter: u8) -> Option<(StringRecord, Records<'_>)> {
    let mut format = csv::ReaderBuilder::new();
    format.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    let mut records = format.from_reader(text.as_bytes()).into_records();
    let is_column = |field: &&str| COLUMNS.iter().any(|name| is_named(field, name));
    let mut first_rows = records.by_ref().take(HEADER_WITHIN_ROWS).flatten();
    let header = first_rows.find(|record| record.iter().filter(is_column).count() > 1)?;
    Some((header, records))
}

fn is_named(heading: &str, name: &str) -> bool {
    heading.replace(' ', "_").eq_ignore_ascii_case(name)
}

/// The reader places a record before the empty lines that it skipped to reach it.
fn line_of(record: &StringRecord, text: &str) -> u64 {
    record.position().map_or(0, |position| {
        let onwards = text.bytes().skip(position.byte() as usize);
        position.line() + onwards.take_while(|&byte| byte == b'\n').count() as u64
    })
}

fn parse(record: &StringRecord, width: usize, places: [usize; 5]) -> Result<(u64, Posting)> {
    // Spreadsheets leave off empty fields at the end. A row that stops at one we use may be cut off.
    let shortest = width.min(places.iter().max().map_or(0, |last| last + 2));
    ensure!(
        (shortest..=width).contains(&record.len()),
        "has {} fields, and the header has {width}",
        record.len()
    );
    // An unclosed quote would otherwise swallow the rows after it without a word.
    let is_row =
        |line: &str| line.bytes().filter(|it| DELIMITERS.contains(it)).count() + 1 >= COLUMNS.len();
    let swallows = record.iter().any(|field| field.lines().skip(1).any(is_row));
    ensure!(!swallows, "a quoted field runs on into the next row");
    let [id, account, date, kind, amount] =
        places.map(|place| record.get(place).unwrap_or_default());
    let id = parse_number(id).context("trans_id")?;
    let cents = parse_cents(amount).context("amount")?;
    let event = match kind.to_ascii_uppercase().as_str() {
        "PRIJEM" => AccountEvent::Deposited { cents },
        "VYDAJ" | "VYBER" => AccountEvent::Withdrawn { cents },
        _ => bail!("type: {kind:?} is none of PRIJEM, VYDAJ and VYBER"),
    };
    let (account, date) =
        (parse_number(account).context("account_id")?, parse_date(date).context("date")?);
    Ok((id, Posting { account, date, event }))
}

fn parse_number(text: &str) -> Result<u64> {
    text.parse().ok().with_context(|| format!("{text:?} is not a whole number"))
}

/// The start of a day, in UTC, that is written as YYMMDD in the 1900s or as YYYY-MM-DD.
fn parse_date(text: &str) -> Result<Timestamp> {
    let full =
        if text.len() == 6 && is_digits(text) { format!("19{text}") } else { text.to_owned() };
    let date = full
        .parse::<Date>()
        .ok()
        .with_context(|| format!("{text:?} is not a day like 930131 or 1993-01-31"))?;
    Ok(Timestamp::parse_in(&date.to_string(), &TimeZone::UTC)?)
}
