//! The first reading, which checks every row and finds what the later readings need to know.

use annal_core::{
    Checkpoint, Clock, Envelope, Error, Fingerprint, Result, SystemClock, Timestamp,
    bytes::put_field,
};
use xxhash_rust::xxh3::Xxh3;

use super::{
    Checked, Format, Stage, Summary,
    continuity::Continuity,
    ids::Ids,
    keys::{Erasures, KeyFile},
    source::{Plan, Rows, Source},
    text::excerpt,
    time::Order,
};
use crate::store::check_users_event;

/// `is_abandoned` says whether anybody still waits for the answer.
pub(super) fn check(mut plan: Plan, is_abandoned: &dyn Fn() -> bool) -> Result<Checked> {
    let mut source = Source::open(&plan, Stage::Checking)?;
    if plan.options.keys.is_some() && source.format != Format::FullExport {
        return Err(Error::invalid(
            "--keys",
            "goes only with a full export that is imported whole",
        ));
    }
    let keys = plan.options.keys.as_deref().map(KeyFile::check).transpose()?;
    let (mut erasures, mut ids) = (Erasures::default(), Ids::default());
    let mut summary =
        Summary { format: source.format, events: 0, occurred: None, notes: Vec::new() };
    let mut continuity = (source.format == Format::FullExport).then(Continuity::new).transpose()?;
    let (mut digest, mut scratch) = (Xxh3::new(), Vec::new());
    let (mut has_ids, mut has_personal, mut doubtful_line) = (false, false, None);
    let mut has_untimed = false;
    while let Some(event) = source.next()? {
        summary.events += 1;
        if summary.events.is_multiple_of(1024) && is_abandoned() {
            return Err(Error::unavailable("the import was abandoned"));
        }
        if source.mapping.times.doubtful.is_some() {
            doubtful_line.get_or_insert_with(|| source.text.line());
        }
        let given = &event.given;
        match given.occurred_at.or(continuity.is_some().then_some(event.recorded_at)) {
            Some(time) => summary.widen_to(time),
            None => has_untimed = true,
        }
        has_ids |= given.id.is_some();
        has_personal |= !given.personal.is_empty();
        if let Some(continuity) = &mut continuity {
            erasures.note(given);
            continuity.add(event).map_err(|error| source.text.locate(error))?;
            continue;
        }
        given
            .check()
            .and_then(|()| check_users_event(given))
            .map_err(|it| source.text.locate(it))?;
        ids.note(given, summary.events)?;
        scratch.clear();
        if given.personal.is_empty() {
            put_field(&mut scratch, given.data.as_bytes());
            Envelope::pack(given, None, &mut scratch);
        } else {
            // The digest is stored, and must betray nothing after an erasure.
            scratch.extend(Fingerprint::of_events([given]).0);
        }
        digest.update(&scratch);
    }

    let times = &source.mapping.times;
    if let Some((line, date)) = doubtful_line.zip(times.doubtful.as_ref()) {
        if times.order.is_some() {
            // A later row settled the order, so the rows before it are read again.
            return check(Plan { order: times.order, ..plan }, is_abandoned);
        }
        let hint = "give --time-format, such as '%d/%m/%Y' or '%m/%d/%Y %H:%M'";
        let message =
            format!("the time {} may have its day or its month first; {hint}", excerpt(date));
        return Err(Error::invalid(format!("line {line}"), message));
    }
    plan.order = times.order;
    if has_untimed && summary.occurred.is_some() {
        summary.widen_to(SystemClock.now());
    }
    ids.refuse_repeats(&plan)?;
    summary.notes = notes(&source, &plan);
    if has_personal && continuity.is_some() && keys.is_none() {
        summary.notes.push("personal fields are encrypted, and no --keys file is given".into());
    }
    let mut last = Checkpoint::START;
    match source.rows {
        Rows::Table(table) => {
            table.digest.iter().for_each(|cells| digest.update(&cells.digest128().to_le_bytes()));
            plan.values = Some(table.values);
        }
        Rows::Objects(objects) => {
            last = continuity.map_or(Ok(last), |log| log.finish(objects.promised))?;
        }
    }
    digest.update(plan.options.key.as_deref().unwrap_or_default().as_bytes());
    Ok(Checked {
        plan,
        summary,
        digest: digest.digest128(),
        last,
        keys,
        erasures,
        has_ids,
        has_personal,
    })
}

impl Summary {
    fn widen_to(&mut self, time: Timestamp) {
        let (first, last) = self.occurred.unwrap_or((time, time));
        self.occurred = Some((first.min(time), last.max(time)));
    }
}

fn notes(source: &Source, plan: &Plan) -> Vec<String> {
    let mut notes = match &source.rows {
        Rows::Table(table) => table.notes(),
        Rows::Objects(objects) if objects.system_events > 0 => {
            vec![format!("events in Annal's own streams are left out: {}", objects.system_events)]
        }
        Rows::Objects(_) => Vec::new(),
    };
    if let Some(order) = plan.order {
        let first = if order == Order::DayFirst { "day" } else { "month" };
        notes.push(format!("dates are read with the {first} first, as some can only be"));
    }
    if source.mapping.times.used_zone {
        notes.push(match &plan.options.timezone {
            None => "times with no zone are read as UTC; --timezone says otherwise".to_owned(),
            Some(zone) => {
                let name = jiff::fmt::temporal::DateTimePrinter::new().time_zone_to_string(zone);
                format!("times with no zone are read in {}", name.unwrap_or_default())
            }
        });
    }
    notes
}
