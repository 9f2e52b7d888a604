//! A .NET process's EventPipe stream, after a byte that gives the size of the pieces that it comes
//! in.

#![no_main]

use perftap_runtimes::dotnet::Decoder;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&size, stream)) = input.split_first() else { return };
    let (mut decoder, mut events) = (Decoder::default(), Vec::new());
    let mut pieces = stream.chunks(1 + 16 * usize::from(size));
    pieces.try_for_each(|piece| decoder.feed(piece, &mut events)).ok();
    decoder.finish(&mut events);
});
