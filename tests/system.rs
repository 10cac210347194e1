//! What programs take for granted of a system.

use crate::support::{Launch, Project};

#[test]
fn a_program_has_what_it_imports_and_others_stay_small() {
    let project = Project::with_tools("true");
    for absent in ["usr/share/zoneinfo", "etc/services", "usr/lib/x86_64-linux-gnu/gconv"] {
        assert!(!project.closure().join(absent).exists(), "{absent}");
    }
    project.declare("bash iconv", "");
    let script = r"printf '\351' | iconv -f ISO-8859-1 -t UTF-8; TZ=Asia/Tokyo printf '%(%H)T' 0";
    project.bash(script).succeeds().prints("é09");
}

#[test]
fn python_looks_up_what_it_does_outside_with_no_further_program() {
    let code = "import ctypes.util as u, mimetypes, platform, socket
print(socket.getservbyname('https'), mimetypes.guess_type('a.json'), 'ID' in platform.freedesktop_os_release())
print(u.find_library('c'), u.find_library('z'), u.find_library('no-such'))";
    let project = Project::with_tools("python3");
    let outside = project.program("python3").args(["-c", code]).outcome();
    let inside = project.cell(["python3", "-I", "-c", code]);
    assert_eq!(inside.succeeds().text(), outside.succeeds().text());
    assert_eq!(
        project.toolcell("ls").succeeds().text().lines().count(),
        2,
        "Python and the loader"
    );
}

#[test]
fn with_exec_a_prebuilt_program_finds_the_usual_libraries() {
    let project = Project::new();
    let libraries =
        ["librt.so.1", "libdl.so.2", "libm.so.6", "libstdc++.so.6"].map(|it| format!("-l:{it}"));
    let flags = ["-Wl,--no-as-needed"].into_iter().chain(libraries.iter().map(String::as_str));
    project.compile("prebuilt", "int main(void) { return 0; }", &flags.collect::<Vec<_>>());
    project.declare("true", "");
    project.toolcell("ls --all").succeeds().omits("libstdc++");
    project.declare("true", "[workspace]\nexec = true");
    project.cell(["./prebuilt"]).succeeds();
}

#[test]
fn python_has_its_headers_beside_a_compiler_whichever_comes_first() {
    let has_headers =
        |project: &Project| project.toolcell("ls --all").text().contains("/include/python3");
    let project = Project::new();
    project.toolcell("init python3").succeeds();
    assert!(!has_headers(&project));
    project.toolcell("add gcc").succeeds();
    assert!(has_headers(&project));
    project.toolcell("remove python3").succeeds();
    project.toolcell("lock --update").succeeds();
    assert!(!has_headers(&project));
    project.toolcell("add python3").succeeds();
    let code = "import subprocess, sysconfig
subprocess.run(['gcc', '-fsyntax-only', '-xc', '-', '-I' + sysconfig.get_path('include', 'posix_prefix')],
               input=b'#include <Python.h>', check=True)";
    project.cell(["python3", "-c", code]).succeeds();
}
