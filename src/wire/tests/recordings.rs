//! The length of a recording in each container.

use crate::wire::request::recording::RecordingLength;

fn mp4_box(name: &[u8], content: &[u8]) -> Vec<u8> {
    [&(content.len() as u32 + 8).to_be_bytes(), name, content].concat()
}

/// Each lasts 12 seconds.
fn recordings() -> [(&'static str, Vec<u8>); 7] {
    let wav = [
        &b"RIFF\0\0\0\0WAVEfmt "[..],
        &[0; 12],
        &100u32.to_le_bytes(),
        &[0; 4],
        b"data",
        &[0; 1204],
    ];
    let flac = (8000u64 << 44 | 96_000).to_be_bytes();
    let last_page = |samples: u64| [&b"OggS\0\x04"[..], &samples.to_le_bytes()].concat();
    let vorbis = [
        &b"OggS\0\x01vorbis"[..],
        &[0; 5],
        &8000u32.to_le_bytes(),
        &last_page(96_000),
    ];
    let movie = [&[0; 12][..], &600u32.to_be_bytes(), &7200u32.to_be_bytes()].concat();
    let movie = mp4_box(b"moov", &mp4_box(b"mvhd", &movie));
    let webm = [
        &b"\x1A\x45\xDF\xA3\x44\x89\x88"[..],
        &12_000f64.to_be_bytes(),
    ];
    // At 48 kHz a frame lasts 24 ms. These have 32 and 128 kbit/s.
    let frames = [&b"\xFF\xFB\x14"[..], &[0; 93], b"\xFF\xFB\x94", &[0; 381]].concat();
    [
        ("wav", wav.concat()),
        ("flac", [&b"fLaC"[..], &[0; 14], &flac].concat()),
        (
            "opus",
            [&b"OggS\0OpusHead"[..], &last_page(576_000)].concat(),
        ),
        ("vorbis", vorbis.concat()),
        (
            "mp4",
            [mp4_box(b"ftyp", b"M4A "), mp4_box(b"mdat", b"moov"), movie].concat(),
        ),
        ("webm", webm.concat()),
        (
            "mp3",
            [
                &b"ID3\x04\0\0\0\0\x01\0"[..],
                &[0; 128],
                &frames.repeat(250),
            ]
            .concat(),
        ),
    ]
}

#[test]
fn each_container_gives_its_length() {
    for (name, file) in recordings() {
        assert_eq!(RecordingLength::of(&file).likely, 12_000, "{name}");
    }
}

#[test]
fn a_damaged_recording_is_never_free() {
    let mut random = fastrand::Rng::with_seed(1);
    for (name, file) in recordings() {
        for _ in 0..500 {
            let mut damaged = file[..random.usize(1..=file.len().min(600))].to_vec();
            let at = random.usize(..damaged.len());
            damaged[at] = random.u8(..);
            let length = RecordingLength::of(&damaged);
            assert!(
                0 < length.likely && length.likely <= length.at_most,
                "{name}"
            );
        }
    }
}
