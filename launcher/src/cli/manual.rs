//! Completions and the man page, made from the command line's own definition.

use std::io::{self, Write};

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

/// The man macro that starts a section.
const HEADING: &str = ".SH";
const PARAGRAPH: &str = ".PP";

const CLOSING_SECTIONS: &str = r".SH EXIT STATUS
The workload's own, or: 123 for \fB\-\-fail\-on\-block\fR; 124 for a timeout; 125 for doberman's own failure;
126 and 127 as in a shell; 128+N for signal N.
.SH ENVIRONMENT
.TP
.B DOBERMAN_FIRECRACKER
A Firecracker binary to use in place of the pinned release.
.TP
.B DOBERMAN_BOOT_TIMEOUT
How long a guest may take to start; 1m by default.
.TP
.B DOBERMAN_LOG
Set it to debug to trace each step on stderr. The trace holds no secret.
.SH FILES
Profiles are in \fI$XDG_CONFIG_HOME/doberman/profiles\fR, images in \fI$XDG_DATA_HOME/doberman\fR,
and logs and results in \fI$XDG_STATE_HOME/doberman/sessions\fR.
";

pub fn completions(command: &Command, shell: Shell) -> Vec<u8> {
    // The generators would offer hidden commands too.
    let mut visible = Command::new("doberman")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(visible_subcommands(command).cloned());
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut visible, "doberman", &mut script);
    script
}

/// One page, with a section for each command.
pub fn page(command: Command) -> io::Result<Vec<u8>> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let man = Man::new(command.clone());
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    write_subcommands(&command, &mut page)?;
    page.write_all(CLOSING_SECTIONS.as_bytes())?;
    Ok(page)
}

fn write_subcommands(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    for subcommand in visible_subcommands(command) {
        write_section(subcommand, page)?;
        write_subcommands(subcommand, page)?;
    }
    Ok(())
}

/// A command's own page as one section, in which its headings become paragraphs.
fn write_section(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let man = Man::new(command.clone());
    let mut own_page = Vec::new();
    man.render_synopsis_section(&mut own_page)?;
    man.render_description_section(&mut own_page)?;
    man.render_options_section(&mut own_page)?;

    let title = command.get_bin_name().unwrap_or_default().to_uppercase();
    writeln!(page, "{HEADING} \"{title}\"")?;
    for line in String::from_utf8_lossy(&own_page).lines() {
        if line.starts_with(HEADING) {
            writeln!(page, "{PARAGRAPH}")?;
        } else {
            writeln!(page, "{line}")?;
        }
    }
    Ok(())
}

pub fn visible_subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command
        .get_subcommands()
        .filter(|subcommand| !subcommand.is_hide_set())
}
