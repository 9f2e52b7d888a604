//! Names from the text of `/proc/kallsyms`.

use perftap_binary::names::KernelNames;

const KALLSYMS: &str = "\
0000000000001000 A per_cpu_thing
ffffffff81000000 T _text
ffffffff81000100 t __do_sys_read
ffffffff81000100 T ksys_read
ffffffff81000200 t helper.isra.0.cold
ffffffff81003000 T _etext
ffffffff82000000 D some_data
ffffffffc0010080 t last_in_module\t[disk]
ffffffffc0010000 t first_in_module\t[disk]
ffffffffc0020000 t bpf_prog_one\t[bpf]
ffffffffc0028000 t bpf_prog_two\t[bpf]
";

#[test]
fn functions_end_at_their_neighbours_and_at_gaps() {
    let names = KernelNames::parse(KALLSYMS.as_bytes()).unwrap();
    assert_eq!(names.start(), 0xffff_ffff_8100_0000);
    let read = 0xffff_ffff_8100_0100..0xffff_ffff_8100_0200;
    assert_eq!(names.lookup(read.end - 1), Some((read, "ksys_read")));
    let name = |low: u32| names.lookup(0xffff_ffff_0000_0000 | u64::from(low)).map(|found| found.1);
    assert_eq!(name(0x8100_2fff), Some("helper"));
    assert_eq!(name(0xc001_007f), Some("first_in_module"));
    assert_eq!(name(0xc001_0090), Some("last_in_module"));
    assert_eq!(name(0xc002_0010), Some("bpf_prog_one"));
    for gap in [0x10, 0x8100_3000, 0x8200_0000, 0xc001_8000, 0xc002_4000, 0xc100_0000] {
        assert_eq!(name(gap), None, "{gap:x}");
    }
}

#[test]
fn hidden_addresses_give_no_names() {
    assert!(KernelNames::parse(b"0000000000000000 T _text\n0000000000000000 T read\n").is_none());
}
