//! `--help` and shell completions.

use std::process::Command;

use crate::sandbox::Sandbox;

fn commands(sandbox: &Sandbox) -> Vec<String> {
    let help = sandbox.run("--help").done();
    let list = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = list.map_while(|line| line.split_whitespace().next().map(str::to_owned));
    names.filter(|name| name != "help").collect()
}

#[test]
fn each_commands_help_has_an_example_of_it() {
    let sandbox = Sandbox::new();
    let commands = commands(&sandbox);
    assert!(commands.iter().any(|command| command == "export"), "{commands:?}");
    for command in commands {
        let help = sandbox.run(&format!("{command} --help")).done();
        let examples = help.split_once("\nExample").map_or("", |(_, examples)| examples);
        let shows_it =
            |line: &str| line.contains("annal ") && line.contains(&format!(" {command}"));
        assert!(examples.lines().any(shows_it), "{help}");
    }
}

#[test]
fn completions_name_every_command_and_work_in_bash() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = sandbox.run(&format!("completions {shell}")).done();
        assert!(commands(&sandbox).iter().all(|command| script.contains(command)), "{shell}");
    }
    let complete = r#"source <("$0" completions bash); COMP_WORDS=(annal export --fo); COMP_CWORD=2
        _annal annal --fo export; echo "${COMPREPLY[@]}""#;
    let run = Command::new("bash").args(["-c", complete, env!("CARGO_BIN_EXE_annal")]).output();
    assert_eq!(String::from_utf8(run.unwrap().stdout).unwrap(), "--format\n");
}
