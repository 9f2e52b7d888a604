//! pprof's gzipped protocol buffer.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use perftap_format::ThreadId;
use prost::Message;
use rustc_hash::FxHashMap;

use super::{StringTable, heap_types};
use crate::display::units::{self, hex};
use crate::model::{Code, Site};
use crate::proto::pprof::*;
use crate::{Header, Selection, Unit};

/// Writes a sample for each thread and stack, labelled with its process and thread.
pub fn pprof(selection: &Selection, out: &mut impl Write) -> io::Result<()> {
    let mut builder = Builder {
        code: selection.code(),
        message: Profile::default(),
        strings: StringTable::new(),
        locations: FxHashMap::default(),
        functions: FxHashMap::default(),
    };
    // Concatenated protobuf messages are merged when parsed, so samples can be streamed.
    let mut out = io::BufWriter::new(GzEncoder::new(out, Compression::fast()));
    if selection.metric.is_of_heap() {
        builder.write_samples(selection, &heap_types::values(selection), |it| it, &mut out)?;
    } else {
        selection.for_each_part_by_thread(|rows| {
            builder.write_samples(selection, rows, std::slice::from_ref, &mut out)
        })?;
    }
    out.write_all(&builder.finish(selection).encode_to_vec())?;
    out.into_inner()?.finish().map(drop)
}

struct Builder<'p> {
    code: &'p Code,
    message: Profile,
    strings: StringTable,
    /// By the innermost site and the number of sites.
    locations: FxHashMap<(u32, usize), u64>,
    /// By the function and the file of its line: pprof keeps the file with the function.
    functions: FxHashMap<(u32, u64), u64>,
}

impl Builder<'_> {
    /// `rows` are of a thread, a node and its cost, sorted by thread.
    fn write_samples<C>(
        &mut self,
        selection: &Selection,
        rows: &[(u32, u32, C)],
        values_of: impl Fn(&C) -> &[u64],
        out: &mut impl Write,
    ) -> io::Result<()> {
        let profile = selection.profile;
        for costs in rows.chunk_by(|a, b| a.0 == b.0) {
            let (thread, process) =
                (&profile.threads[costs[0].0 as usize], profile.process_of(ThreadId(costs[0].0)));
            let (pid, tid) = (process.pid.to_string(), thread.tid.to_string());
            let labels = [
                ("process", &process.name),
                ("pid", &pid),
                ("thread", &thread.name),
                ("tid", &tid),
            ];
            let label = |(key, text): (&str, &String)| Label {
                key: self.strings.index(key),
                str: self.strings.index(text),
                num: 0,
            };
            let label = labels.map(label).to_vec();
            for (_, node, cost) in costs {
                let location_id = self.locations(&selection.stacks.path(*node).collect::<Vec<_>>());
                let value = values_of(cost).iter().map(|&it| it as i64).collect();
                let sample = vec![
                    Sample { location_id, value, label: label.clone() }.encode_to_vec().into(),
                ];
                out.write_all(&Profile { sample, ..Profile::default() }.encode_to_vec())?;
            }
        }
        Ok(())
    }

    /// One location for each physical frame of a path, including the calls inlined in it.
    fn locations(&mut self, sites: &[u32]) -> Vec<u64> {
        self.code.physical_frames(sites).map(|frame| self.location(frame)).collect()
    }

    fn location(&mut self, sites: &[u32]) -> u64 {
        let id = self.locations.len() as u64 + 1;
        let known = *self.locations.entry((sites[0], sites.len())).or_insert(id);
        if known == id {
            let (code, site) = (self.code, self.code.site(sites[0]));
            let mapping_id =
                code.function(site.function).module.map_or(0, |it| u64::from(it.0) + 1);
            let line = sites.iter().map(|&site| self.line(code.site(site))).collect();
            self.message.location.push(Location {
                id,
                mapping_id,
                address: site.address.unwrap_or(0),
                line,
            });
        }
        known
    }

    fn line(&mut self, site: &Site) -> Line {
        let function = self.code.function(site.function);
        let filename =
            site.at.or(function.source).map_or(0, |at| self.strings.index(self.code.path(at)));
        let id = self.functions.len() as u64 + 1;
        let function_id = *self.functions.entry((site.function, filename)).or_insert_with(|| {
            let (name, start_line) = (
                self.strings.index(self.code.export_name(site.function)),
                function.source.map_or(0, |it| it.line.into()),
            );
            self.message.function.push(Function { id, name, system_name: 0, filename, start_line });
            id
        });
        Line { function_id, line: site.at.map_or(0, |at| at.line.into()) }
    }

    fn finish(mut self, selection: &Selection) -> Profile {
        let (header, strings) = (Header::of(selection), &mut self.strings);
        let name = match (header.metric, &header.event) {
            (metric, Some(event)) if metric.is_of_event() => event,
            _ => header.metric.name(),
        };
        let unit = match header.unit {
            Unit::Nanoseconds => "nanoseconds",
            Unit::Bytes => "bytes",
            Unit::Count => "count",
        };
        let mut typed =
            |(name, unit)| ValueType { r#type: strings.index(name), unit: strings.index(unit) };
        let (heap_type, value_type) = (heap_types::type_of(header.metric), typed((name, unit)));
        let (sample_type, value_type, period) = match heap_type {
            Some(_) => (
                heap_types::TYPES.map(&mut typed).to_vec(),
                typed(("space", "bytes")),
                header.interval,
            ),
            None => (vec![value_type.clone()], value_type, selection.mean_weight() as u64),
        };
        let default_sample_type = heap_type.map_or(0, |it| strings.index(it));
        let mapping = |(id, module): (u64, &crate::model::Module)| {
            let filename = strings.index(&module.file.path);
            Mapping::symbolized(id, filename, strings.index(&hex(&module.file.build_id)))
        };
        let mapping = (1..).zip(&self.code.modules).map(mapping).collect();
        let marks = selection.timeline_markers().into_iter().filter(|marker| marker.end.is_none());
        let marks = marks
            .map(|mark| format!("# Mark at {}: {}", units::timestamp(mark.start), mark.label()));
        let comments = std::iter::once(header.method()).chain(header.warnings()).chain(marks);
        let origin = selection.profile.origin.unix_time;
        Profile {
            sample_type,
            default_sample_type,
            period_type: Some(value_type),
            period: period as i64,
            mapping,
            comment: comments.map(|comment| strings.index(&comment)).collect(),
            time_nanos: if origin == 0 { 0 } else { origin.saturating_add(header.from_ns) as i64 },
            duration_nanos: header.duration_ns as i64,
            string_table: self.strings.all.into_iter().map(Into::into).collect(),
            ..self.message
        }
    }
}
