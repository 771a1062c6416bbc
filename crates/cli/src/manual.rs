//! Checks that the manual and the command line agree. Running the manual's commands is the test target `manual`.

use std::path::{Path, PathBuf};

use clap::{Command, CommandFactory, Parser};

use crate::Cli;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = root().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages =
        docs.filter(|path| path.extension().is_some_and(|it| it == "md")).chain([root().join("README.md")]);
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn commands(command: &Command) -> Vec<&Command> {
    let below = command.get_subcommands().filter(|it| !it.is_hide_set()).flat_map(commands);
    below.chain([command]).collect()
}

/// The calls of muster in a line of shell, or in a line of help with words after it.
fn calls(line: &str) -> Vec<Vec<String>> {
    let line = line.trim().trim_start_matches("$ ").split("  ").next().unwrap_or_default();
    let words = shlex::split(
        &line.replace("$IMAGE", "registry.example/muster:1").replace("$(", " ( ").replace(')', " ) "),
    )
    .unwrap_or_default();
    let parts = words.split(|word| ["|", "&", "&&", ">", "<", "(", ")"].contains(&word.as_str()));
    let parts = parts.map(|part| part.strip_prefix(&["sudo".into()]).unwrap_or(part));
    parts.filter(|part| part.first().is_some_and(|it| it == "muster")).map(<[_]>::to_vec).collect()
}

#[test]
fn every_command_and_flag_says_what_it_is() {
    let cli = Cli::command();
    cli.clone().debug_assert();
    let mute = commands(&cli).into_iter().flat_map(|command| {
        let flags = command.get_arguments().filter(|it| it.get_help().is_none() && !it.is_hide_set());
        let own = command.get_about().is_none().then(|| command.get_name().to_owned());
        flags.map(|flag| format!("{} {}", command.get_name(), flag.get_id())).chain(own)
    });
    assert_eq!(mute.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_reference_is_current() {
    let options = clap_markdown::MarkdownOptions::new().title("Command reference".into()).show_footer(false);
    let generated = clap_markdown::help_markdown_custom::<Cli>(&options);
    // Examples are indented in help, and Markdown needs them further in to keep their lines.
    let lines = generated.lines().map(|line| match line {
        "Example:" | "Examples:" => format!("{line}\n\n"),
        _ if line.starts_with("This document contains") => {
            "Generated from `--help`. [Commands](commands.md) has the rules and the JSON.\n".into()
        }
        _ if line.starts_with("  ") && !line.starts_with("   ") && !calls(line).is_empty() => {
            format!("  {line}\n")
        }
        _ => format!("{}\n", line.replace("###### ", "").trim_end()),
    });
    let mut lines: Vec<_> = lines.collect();
    lines.dedup_by(|line, before| line == "\n" && (before == "\n" || before.ends_with("\n\n")));
    let (generated, path) = (lines.concat().trim_end().to_owned() + "\n", root().join("docs/reference.md"));
    if std::env::var_os("MUSTER_WRITE_REFERENCE").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == generated,
        "run this test with MUSTER_WRITE_REFERENCE=1"
    );
}

#[test]
fn every_example_is_a_valid_command_line() {
    let (cli, pages) = (Cli::command(), pages());
    let helps: Vec<_> =
        commands(&cli).iter().filter_map(|it| it.get_after_help()).map(ToString::to_string).collect();
    let blocks = pages.iter().flat_map(|(_, text)| text.split("```").skip(1).step_by(2));
    let texts: Vec<_> = blocks.map(|block| block.replace("\\\n ", "")).chain(helps).collect();
    let calls: Vec<_> = texts.iter().flat_map(|text| text.lines()).flat_map(calls).collect();
    let refused = calls
        .iter()
        .filter_map(|call| Some(format!("{}: {}", call.join(" "), Cli::try_parse_from(call).err()?)));
    assert_eq!((refused.collect::<Vec<_>>(), calls.len() > 100), (vec![], true));
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    let (pages, mut broken) = (pages(), Vec::new());
    for (page, text) in &pages {
        for link in text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0)) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let headings = std::fs::read_to_string(&target).unwrap_or_default().replace('↴', "");
            let has_section = section.is_empty()
                || headings.lines().any(|line| line.starts_with('#') && anchor(line) == section);
            broken.extend((!(target.exists() && has_section)).then(|| format!("{}: {link}", page.display())));
        }
    }
    let (readme, docs) = pages.split_last().unwrap();
    let names = docs.iter().map(|(path, _)| format!("(docs/{}", path.file_name().unwrap().display()));
    broken.extend(names.filter(|name| !readme.1.contains(name)));
    assert_eq!(broken, [""; 0]);
}
