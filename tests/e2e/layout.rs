//! The crates keep to their layout, which `scripts/check-layout` states.

use crate::harness::{Ran, User, in_repository};

fn check_layout(user: &User, arguments: &[&str]) -> Ran {
    Ran::of(
        user.program(in_repository("scripts/check-layout"))
            .args(arguments),
    )
}

#[test]
fn the_crates_keep_their_boundaries_and_have_no_import_cycle() {
    check_layout(&User::new(), &[]).success();
}

/// Two crates, in which `one` imports `two`, and nothing is wrong.
fn sound_workspace() -> User {
    let user = User::new();
    let root = "[workspace]\nresolver = '3'\nmembers = ['vm', 'gate']";
    user.write("Cargo.toml", root)
        .write("gate/Cargo.toml", manifest("gate", ""))
        .write("gate/src/lib.rs", "")
        .write("vm/Cargo.toml", manifest("vm", ""))
        .write("vm/src/lib.rs", "mod one; mod two; pub use one::One;")
        .write("vm/src/one.rs", "use crate::two::Two; pub struct One;")
        .write("vm/src/two.rs", "pub struct Two;");
    user
}

fn manifest(name: &str, dependency: &str) -> String {
    format!("[package]\nname = 'doberman-{name}'\nedition = '2024'\n[dependencies]\n{dependency}")
}

#[test]
fn comments_strings_and_tests_break_no_boundary() {
    let user = sound_workspace();
    let harmless = r#"
        //! See [`crate::One`].
        const TEXT: [&str; 2] = ["crate::one \" println!", r"crate::one\"];
        #[cfg(test)]
        mod tests { fn brace() -> char { println!(); crate::One; '}' } use crate::one; }"#;
    user.write("vm/src/two.rs", harmless)
        .write("vm/src/two/tests.rs", "use crate::One;");
    check_layout(&user, &["repo"]).success();
}

#[test]
fn each_kind_of_breach_is_named() {
    let on_gate = manifest("vm", "doberman-gate = { path = '../gate' }");
    let on_clap = manifest("vm", "clap = '4'");
    let cycle = "two uses one";
    for (file, content, breach) in [
        ("src/two.rs", "use crate::one::One;", cycle),
        ("src/two.rs", "use crate::{two::{A, B}, One};", cycle),
        ("src/two.rs", "fn make() { super::One; }", cycle),
        ("src/two/deep.rs", "use super::super::one;", cycle),
        (
            "src/two.rs",
            "fn say() { eprintln!(); }",
            "prints in two.rs",
        ),
        ("Cargo.toml", &on_gate, "depends on doberman-gate"),
        ("Cargo.toml", &on_clap, "depends on clap"),
    ] {
        let user = sound_workspace();
        user.write(format!("vm/{file}"), content);
        let ran = check_layout(&user, &["repo"]).exits(1);
        assert!(ran.stdout.contains(breach), "{content}: {ran:?}");
    }

    let user = sound_workspace();
    user.write("vm/src/lib.rs", "mod one; mod two; struct Top(two::Two);")
        .write("vm/src/two.rs", "use crate::Top;");
    let ran = check_layout(&user, &["repo"]).exits(1);
    assert!(ran.stdout.contains("two uses (root)"), "{ran:?}");
}
