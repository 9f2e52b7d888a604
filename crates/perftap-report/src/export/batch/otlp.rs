//! A batch as an OTLP request.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use prost::Message;
use rustc_hash::FxHashMap;

use super::interner::Interner;
use super::model::{Code, Part, ProfileBatch, Request, SampleType};
use crate::proto::otlp::*;
use crate::proto::pprof::EXPORTED_LIMIT;

#[derive(PartialEq, Eq, Hash)]
enum Value {
    Text(String),
    Number(u64),
}

/// What a request uses. An index in it is one more than the number in these tables.
#[derive(Default)]
struct Dictionary {
    strings: Interner<String>,
    attributes: Interner<(String, Value)>,
    stacks: Interner<u32>,
    /// The attribute for each thread name.
    thread_names: FxHashMap<u32, Option<i32>>,
}

/// Writes a request in parts. Concatenated protobuf messages are merged when they are parsed.
#[derive(Default)]
pub(super) struct RequestEncoder {
    dictionary: Dictionary,
    profiles: u64,
}

fn index(number: u32) -> i32 {
    number as i32 + 1
}

fn text(value: &str) -> Option<AnyValue> {
    Some(AnyValue { string_value: Some(value.into()), int_value: None })
}

impl ProfileBatch {
    /// An `ExportProfilesServiceRequest` with a range of its samples.
    pub fn otlp(&self, samples: Range<usize>) -> Request {
        let (mut request, mut body) = (RequestEncoder::default(), Vec::new());
        let written = request.write_profiles(self, &self.code.strings, samples, &mut body);
        let profiles = written.and_then(|()| request.finish(&self.code, &mut body));
        Request { profiles: profiles.expect("a vector takes any number of bytes"), body }
    }
}

impl RequestEncoder {
    /// `strings` are those of the code that will be given to [`finish`](Self::finish).
    pub(super) fn write_profiles(
        &mut self,
        batch: &ProfileBatch,
        strings: &[String],
        samples: Range<usize>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let mut by_resource = BTreeMap::<_, Vec<_>>::new();
        for part in batch.parts(samples) {
            let (resource, kind) = (part.profile.resource, &batch.types[part.profile.kind]);
            by_resource
                .entry(resource)
                .or_default()
                .push(self.dictionary.profile(kind, strings, part));
            self.profiles += 1;
        }
        let of_resource = |(resource, profiles): (u32, _)| {
            let attribute =
                |(key, value): &(String, String)| KeyValue { key: key.clone(), value: text(value) };
            let attributes = batch.resources[resource as usize].iter().map(attribute).collect();
            let scope = InstrumentationScope {
                name: "perftap".into(),
                version: env!("CARGO_PKG_VERSION").into(),
            };
            ResourceProfiles {
                resource: Some(Resource { attributes }),
                scope_profiles: vec![ScopeProfiles { scope: Some(scope), profiles }],
            }
        };
        let resource_profiles = by_resource.into_iter().map(of_resource).collect();
        out.write_all(
            &ExportProfilesServiceRequest { resource_profiles, dictionary: None }.encode_to_vec(),
        )
    }

    /// Returns the number of its profiles.
    pub(super) fn finish(self, code: &Code, out: &mut impl Write) -> io::Result<u64> {
        let request = ExportProfilesServiceRequest {
            // Pyroscope refuses a request that has none.
            resource_profiles: Vec::from_iter((self.profiles == 0).then(ResourceProfiles::default)),
            dictionary: Some(self.dictionary.finish(code)),
        };
        out.write_all(&request.encode_to_vec()).map(|()| self.profiles)
    }
}

impl Dictionary {
    fn string(&mut self, text: &str) -> i32 {
        if text.is_empty() { 0 } else { index(self.strings.add(text.into())) }
    }

    /// `None` for an empty text.
    fn attribute(&mut self, key: &str, text: &str) -> Option<i32> {
        (!text.is_empty())
            .then(|| index(self.attributes.add((key.into(), Value::Text(text.into())))))
    }

    fn value_type(&mut self, (name, unit): (&str, &str)) -> Option<ValueType> {
        Some(ValueType { type_strindex: self.string(name), unit_strindex: self.string(unit) })
    }

    fn profile(&mut self, kind: &SampleType, strings: &[String], part: Part) -> Profile {
        let figure = |&(key, value): &(&str, u64)| {
            index(self.attributes.add((format!("perftap.quality.{key}"), Value::Number(value))))
        };
        let mut attribute_indices: Vec<_> = part.quality.iter().map(figure).collect();
        attribute_indices.extend(self.attribute("perftap.notices", &kind.notices));
        let sample = |it: &super::model::Sample| {
            let name = self.thread_names.get(&it.thread_name).copied().unwrap_or_else(|| {
                let name = self.attribute("thread.name", &strings[it.thread_name as usize]);
                *self.thread_names.entry(it.thread_name).or_insert(name)
            });
            Sample {
                stack_index: index(self.stacks.add(it.stack)),
                attribute_indices: Vec::from_iter(name),
                values: vec![it.value as i64],
            }
        };
        Profile {
            samples: part.samples.iter().map(sample).collect(),
            sample_type: self.value_type((&kind.name, kind.unit)),
            period_type: self.value_type(kind.period_type()),
            period: kind.period as i64,
            time_unix_nano: part.profile.unix_time,
            duration_nano: part.profile.duration,
            profile_id: part.id.into(),
            attribute_indices,
        }
    }

    fn finish(mut self, code: &Code) -> ProfilesDictionary {
        let [mut locations, mut functions, mut mappings] = [(); 3].map(|()| Interner::default());
        let stack_table = table(std::mem::take(&mut self.stacks), |it| Stack {
            location_indices: code.stacks[it as usize]
                .iter()
                .map(|&it| index(locations.add(it)))
                .collect(),
        });
        let location_table = table(locations, |it| {
            let location = &code.locations[it as usize];
            let line = |&(function, line): &(u32, u32)| Line {
                function_index: index(functions.add(function)),
                line: line.into(),
            };
            let frame_type = location.frame_type.unwrap_or("");
            Location {
                mapping_index: location.mapping.map_or(0, |it| index(mappings.add(it))),
                address: location.address,
                lines: location.lines.iter().map(line).collect(),
                attribute_indices: Vec::from_iter(self.attribute("profile.frame.type", frame_type)),
            }
        });
        let string = |number: u32| &*code.strings[number as usize];
        let function_table = table(functions, |it| {
            let function = &code.functions[it as usize];
            Function {
                name_strindex: self.string(string(function.name)),
                filename_strindex: self.string(string(function.file)),
                start_line: function.start_line.into(),
            }
        });
        let mapping_table = table(mappings, |it| {
            let mapping = &code.mappings[it as usize];
            let build_id = string(mapping.build_id);
            Mapping {
                memory_limit: EXPORTED_LIMIT,
                filename_strindex: self.string(string(mapping.path)),
                attribute_indices: Vec::from_iter(
                    self.attribute("process.executable.build_id.gnu", build_id),
                ),
            }
        });
        let mut strings = self.strings;
        let attribute_table =
            self.attributes.into_items().into_iter().map(|(key, value)| KeyValueAndUnit {
                key_strindex: index(strings.add(key)),
                value: match value {
                    Value::Text(value) => text(&value),
                    Value::Number(value) => {
                        Some(AnyValue { string_value: None, int_value: Some(value as i64) })
                    }
                },
            });
        ProfilesDictionary {
            attribute_table: std::iter::once(KeyValueAndUnit::default())
                .chain(attribute_table)
                .collect(),
            string_table: table(strings, |it| it),
            link_table: vec![Link { trace_id: vec![0; 16], span_id: vec![0; 8] }],
            mapping_table,
            location_table,
            function_table,
            stack_table,
        }
    }
}

/// An empty entry, and then one for each item.
fn table<T: Eq + std::hash::Hash, Entry: Default>(
    items: Interner<T>,
    entry: impl FnMut(T) -> Entry,
) -> Vec<Entry> {
    std::iter::once(Entry::default()).chain(items.into_items().into_iter().map(entry)).collect()
}
