//! Packs an initramfs and boots it under QEMU, without KVM.

use std::collections::BTreeMap;
use std::path::Path;

use crate::support::{Launch, Project};

/// Each case's exit code and output.
pub(super) struct Record(BTreeMap<String, (i32, String)>);

impl Record {
    fn parse(text: &str) -> Self {
        let case = |case: &str| {
            let (head, output) = case.split_once('\n').unwrap();
            let (code, name) = head.split_once(' ').unwrap();
            (name.to_owned(), (code.parse().unwrap(), output.to_owned()))
        };
        Self(text.split("@@ ").skip(1).map(case).collect())
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    #[track_caller]
    pub(super) fn text(&self, name: &str) -> &str {
        self.expect(name, 0, "")
    }

    #[track_caller]
    pub(super) fn expect(&self, name: &str, code: i32, phrase: &str) -> &str {
        let Some((found, output)) = self.0.get(name) else { panic!("`{name}` did not run") };
        let is_right = *found == code && output.contains(phrase);
        assert!(is_right, "`{name}`: expected {code} and {phrase:?}, got {found}:\n{output}");
        output
    }
}

pub(super) fn boot() -> Record {
    let project = Project::new();
    let kernel = Path::new(env!("CARGO_TARGET_TMPDIR")).join("guest-vmlinuz");
    if !kernel.exists() {
        let mut fetch = project.program("bash");
        fetch.args(["-c", include_str!("fetch-kernel.sh"), "fetch-kernel"]).arg(&kernel);
        fetch.outcome().succeeds();
    }
    project.write_executable("root/init", include_str!("init.sh"));
    project.write("root/cases.sh", include_str!("cases.sh"));
    project.compile("root/bin/probe", include_str!("../fixtures/probe.c"), &["-static", "-s"]);
    project.compile("root/bin/load", include_str!("load.c"), &["-static", "-s"]);
    project.compile("root/bin/payload", "int main(void) { return 73; }", &["-static", "-s"]);
    let pack = r#"strip -o root/bin/toolcell "$0"; cp /bin/busybox root/bin; chmod -R a+rX root
        cd root; find . | busybox cpio -o -H newc -R 0:0 >../initramfs"#;
    project.program("sh").args(["-ec", pack]).arg(project.binary()).outcome().succeeds();

    let mut qemu = project.program("qemu-system-x86_64");
    qemu.args(
        "-accel tcg -m 768 -nodefaults -display none -no-reboot -initrd initramfs".split(' '),
    );
    // The second port keeps the kernel's messages out of the record.
    qemu.args(["-serial", "file:console", "-serial", "file:record", "-kernel"]).arg(kernel);
    qemu.args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off"]).outcome().succeeds();
    let record = project.read("record").replace('\r', "");
    eprintln!("{record}");
    assert!(record.contains("@@ 0 end"), "the guest stopped early:\n{}", project.read("console"));
    Record::parse(&record)
}
