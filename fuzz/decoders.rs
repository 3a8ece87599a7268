//! One binary for all decoders, since each would take minutes to link. `DECODER` names one.
#![no_main]

use std::sync::LazyLock;

use rdi_operator::fuzzing::{DECODERS, Decode};

static DECODE: LazyLock<Decode> = LazyLock::new(|| {
    let wanted = std::env::var("DECODER").expect("DECODER is set");
    DECODERS.iter().find(|(name, _)| *name == wanted).expect("DECODER names a decoder").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| DECODE(input));
