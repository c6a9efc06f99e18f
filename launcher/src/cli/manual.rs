//! Completions and the man page, made from the command line's own definition.

use std::io;

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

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
.SH FILES
Profiles are in \fI$XDG_CONFIG_HOME/doberman/profiles\fR, images in \fI$XDG_DATA_HOME/doberman\fR,
and logs and results in \fI$XDG_STATE_HOME/doberman/sessions\fR.
";

pub fn completions(command: &Command, shell: Shell) -> Vec<u8> {
    // The generators would offer hidden commands too.
    let visible = command
        .get_subcommands()
        .filter(|subcommand| !subcommand.is_hide_set())
        .cloned();
    let mut command = Command::new("doberman")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(visible);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "doberman", &mut script);
    script
}

/// One page, with a section for each command.
pub fn page(command: Command) -> io::Result<Vec<u8>> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let (man, mut page) = (Man::new(command.clone()), Vec::new());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    describe_subcommands(&command, &mut page)?;
    page.extend(CLOSING_SECTIONS.as_bytes());
    Ok(page)
}

fn describe_subcommands(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    for subcommand in command
        .get_subcommands()
        .filter(|subcommand| !subcommand.is_hide_set())
    {
        let (man, mut sections) = (Man::new(subcommand.clone()), Vec::new());
        man.render_synopsis_section(&mut sections)?;
        man.render_description_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        let title = subcommand.get_bin_name().unwrap_or_default().to_uppercase();
        page.extend(format!(".SH \"{title}\"\n").as_bytes());
        for line in String::from_utf8_lossy(&sections).lines() {
            page.extend(
                format!("{}\n", if line.starts_with(".SH") { ".PP" } else { line }).as_bytes(),
            );
        }
        describe_subcommands(subcommand, page)?;
    }
    Ok(())
}
