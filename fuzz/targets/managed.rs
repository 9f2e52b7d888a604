//! What a .NET or Java process has to offer: an assembly with an embedded PDB, the profiler library's
//! listing of its metadata, or the messages of the Java heap's agent. The first byte chooses.

#![no_main]

use perftap_agent::dotnet::parse_listing;
use perftap_runtimes::HeapDecoder;
use perftap_runtimes::dotnet::Pdb;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match *input {
        [0, ref rest @ ..] => {
            let Some((&id, assembly)) = rest.split_first_chunk() else { return };
            let Some(pdb) = Pdb::embedded_in(assembly, id) else { return };
            (0..64).for_each(|token| drop(pdb.first_line(token)));
        }
        [1, count, ref listing @ ..] => {
            assert!([0, count.into()].contains(&parse_listing(listing, count.into()).len()));
        }
        [_, ref messages @ ..] => {
            let (mut decoder, mut messages) = (HeapDecoder::default(), messages);
            while let [kind, size, ref rest @ ..] = *messages {
                let body;
                (body, messages) = rest.split_at(rest.len().min(size.into()));
                decoder.decode(kind.into(), body);
            }
        }
        [] => {}
    }
});
