//! What an apply keeps: the user's work, rights and the order of times.

use std::fs::{self, File};
use std::process::Command;
use std::{panic, thread};

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::Signal;

use super::reviewed;
use crate::support::{Launch, Project, User, as_each_user, eventually, with_root};

#[test]
fn an_interrupted_apply_is_only_finished_or_undone() {
    let project = reviewed(User::Current);
    project.host("mkdir src; for n in {1..1500}; do echo $n > src/$n; done; echo old > z");
    project.work("mv src lib; echo agent >> z");
    let files = "find src lib -type f -printf '%h\\n' 2>&- | uniq -c | xargs";
    let interrupt = || {
        let mut applying = project.command("review --apply").start();
        eventually("the apply begins", || project.has("lib/1"));
        applying.signal(Signal::SIGSTOP);
        applying
    };
    interrupt().signal(Signal::SIGKILL).finish();
    project.toolcell("review --discard").exits(1).says("partly applied");
    project.toolcell("review --discard lib").exits(1).says("partly applied");
    project.work("true").says("only a part of run");
    project.toolcell("review --undo").succeeds();
    project.host(files).prints("1500 src\n");

    let mut applying = interrupt();
    project.host("echo mine >> z");
    applying.signal(Signal::SIGCONT).finish().exits(1).says("partly applied");
    project.toolcell("review --discard z").succeeds();
    project.toolcell("review --apply").succeeds();
    project.host(&format!("{files}; cat z")).prints("1500 lib\nold\nmine\n");
}

#[test]
fn what_is_replaced_is_kept_until_it_is_let_go() {
    as_each_user(|user| {
        let project = reviewed(user);
        project.host("mkdir d; echo mine | tee a d/b > .envrc");
        project.work("echo new > a; rm -r d; echo new > .envrc");
        project.toolcell("review --apply a d .envrc").succeeds().says("--undo");
        project.host("echo later >> a");
        project.toolcell("review --undo").exits(1).says("since run");
        project.host("mv a later");
        project.toolcell("review --undo").succeeds();
        project.host("cat a d/b .envrc").prints("mine\nmine\nmine\n");
        let run = project.toolcell("review --apply --json").succeeds().json()["run"].clone();
        project.host("cat a .envrc").prints("new\nmine\n");
        project.toolcell(&format!("review {} --discard", run.as_str().unwrap())).succeeds();
        project.toolcell("review --undo").exits(2).says("no apply can be undone");
    });
}

#[test]
fn a_file_that_the_user_moves_away_comes_back_only_by_its_name() {
    for is_during in [true, false] {
        let project = reviewed(User::Current);
        project.write("d/f", "old\n");
        let mut running =
            project.bash_command("echo new > t; mv t d/f; echo ready; read; true").start();
        running.wait_for("ready");
        if !is_during {
            running.finish();
        }
        project.host("mv d/f g");
        running.finish();
        for words in ["", "d"] {
            project
                .toolcell(format!("review --apply {words}").trim())
                .exits(1)
                .says("moved or deleted");
        }
        project.toolcell("review --apply d/f").succeeds();
        project.host("cat g d/f").prints("old\nnew\n");
    }
}

#[test]
fn a_folder_that_is_swapped_in_and_added_to_conflicts() {
    for script in [
        "echo agent > src/a; echo ready; read",
        "cat src/a; echo ready; read; echo agent > src/a",
        "rm -r src; echo ready; read",
    ] {
        let project = reviewed(User::Current);
        project.host("mkdir src ../mine; echo old > src/a; echo mine > ../mine/a");
        let mut running = project.bash_command(script).start();
        running.wait_for("ready");
        project.host("mv src ../old; mv ../mine src; touch src/t; rm src/t");
        running.send("\n").finish().succeeds();
        project.toolcell("review --apply").exits(1).says("src/a");
        assert_eq!(project.read("src/a"), "mine\n");
    }
}

#[test]
fn a_file_that_is_open_for_writing_is_not_replaced_and_one_that_is_saved_unchanged_is() {
    let project = reviewed(User::Current);
    project.write("log", "old\n");
    project.work("echo new > log");
    project.host("cp log t; mv t log");
    let open = File::options().append(true).open(project.path("log")).unwrap();
    project.toolcell("review --apply").exits(1).says("open for writing");
    drop(open);
    // A process that another test is starting may have a copy of the descriptor.
    eventually("it is closed", || project.toolcell("review --apply").status.success());
    assert_eq!(project.read("log"), "new\n");
}

#[test]
fn access_control_lists_and_attributes_stay() {
    as_each_user(|user| {
        let project = reviewed(user);
        project.host("mkdir d; echo > f; echo > .envrc; setfacl -m u:1234:rw,g::- f .envrc; setfacl -dm u:1234:r d; setfattr -n user.tag -v kept f");
        let list = "getfacl -n f .envrc d; getfattr -d f";
        let before = project.host(list).text();
        project.work("echo x >> f; echo x >> .envrc; mkdir d/e; echo > d/e/new");
        for words in ["--apply", "--undo", "--apply", "--apply .envrc"] {
            project.toolcell(&format!("review {words}")).succeeds();
            assert_eq!(project.host(list).text(), before, "{words}");
        }
        project.host("cat .envrc; getfacl -n d/e/new").shows("x").shows("user:1234:r--");
    });
}

#[test]
fn make_keeps_nothing_stale() {
    let project = Project::new();
    project.declare("bash make cat sleep touch", "[workspace]\nmode = 'review'");
    project.write("Makefile", "a.o: a.c a.h\n\t@cat a.c a.h > a.o; echo built\n");
    project.write(".gitignore", "*.o");
    project.toolcell("lock").succeeds();
    for (work, meanwhile, expected) in [
        ("echo 1 > a.c; make -s", "true", "1\n0\n"),
        ("echo 1 > a.c; make -s; sleep .05; echo 2 > a.c", "true", "built\n2\n0\n"),
        ("echo 1 > a.c; make -s; sleep .05; echo 0 > a.c", "true", "built\n0\n0\n"),
        ("echo 1 > a.c", "make -s", "built\n1\n0\n"),
        ("echo 1 > a.c; make -s", "echo 1 > a.h", "built\n1\n1\n"),
    ] {
        project.host("rm -f a.o; echo 0 | tee a.c > a.h; sleep .1");
        project.work(&format!("{work}; touch -d @1000 old"));
        project.host(&format!("sleep .05; {meanwhile}"));
        project.toolcell("review --apply").succeeds();
        project
            .host("sleep .05; make -s; cat a.o; [[ $(stat -c %Y old) = 1000 ]]; rm old")
            .prints(expected);
    }
}

#[test]
fn what_was_built_from_a_discarded_edit_is_built_again() {
    for is_in_cell in [true, false] {
        let project = Project::new();
        project.declare("bash make cat", "[workspace]\nmode = 'review'");
        project.host("printf 'a.o: a.c\\n\\t@cat a.c > a.o\\n' > Makefile; echo good > a.c");
        project.work("echo bad > a.c; make");
        project.host("sleep .05");
        project.toolcell("review --discard a.c").succeeds();
        if is_in_cell {
            project.work("make; cat a.o").prints("good\n");
        }
        project.toolcell("review --apply").succeeds();
        project.host("make -s; cat a.o").prints("good\n");
    }
}

#[test]
fn a_run_that_fills_the_states_disk_can_be_read_and_trimmed() {
    with_root(|| {
        let apart = || {
            let project = reviewed(User::Current);
            let state = format!("{}/state/reviews", project.home());
            fs::create_dir_all(&state).unwrap();
            unshare(CloneFlags::CLONE_NEWNS).unwrap();
            for words in
                ["--make-rprivate /".to_owned(), format!("-t tmpfs -o size=1m disk {state}")]
            {
                Command::new("mount").args(words.split(' ')).outcome().succeeds();
            }
            project.bash("echo kept > note; printf %2000000s > wide").says("2 changes");
            project.toolcell("review").succeeds().shows("+kept");
            project.toolcell("review --apply").exits(3).says("No space left");
            assert!(!project.has("note"));
            project.toolcell("review --discard wide").succeeds();
            project.toolcell("review --apply").succeeds();
            assert!(project.has("note") && !project.has("wide"));

            project.write("large", vec![b'x'; 2 << 20]);
            project.work("echo new > t; mv t large");
            project.toolcell("review --apply").exits(3).says("cannot keep the old file in");
            project.toolcell("review --undo").succeeds();
            project
                .host("wc -c < large; ls -A | grep -v ^toolcell")
                .prints("2097152\nlarge\nnote\n");
            Command::new("umount").arg(state).outcome().succeeds();
        };
        thread::scope(|scope| scope.spawn(apart).join())
            .unwrap_or_else(|it| panic::resume_unwind(it));
    });
}

#[test]
fn a_file_that_its_owner_cannot_read_is_replaced_too() {
    as_each_user(|user| {
        let project = reviewed(user);
        project.host("echo old > w; chmod 200 w");
        project.work("echo new > w");
        project.toolcell("review --apply").succeeds();
        project.host("stat -c %a w; chmod 600 w; cat w").prints("200\nnew\n");
    });
}
