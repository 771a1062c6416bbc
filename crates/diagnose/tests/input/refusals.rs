//! Input that is refused, and what the user is told.

use muster_diagnose::input::limits::{DEPTH, FILE_BYTES};
use muster_diagnose::input::{self, Problem};

use crate::{HEAD, piped};

#[test]
fn errors_give_the_line_the_cause_and_a_next_step_but_no_value() {
    let body = |rest: &str| format!("{HEAD}{rest}");
    let metadata = |rest: &str| format!("{HEAD}---\napiVersion: v1\nkind: X\nmetadata: {rest}\n");
    for (text, line, cause) in [
        (body("data:\n  a: hunter2\n b: c\n"), 6, "invalid YAML"),
        (body("data:\n\ta: hunter2\n"), 5, "indent with spaces"),
        (body("a: \"hunter2\n"), 4, "unclosed quote"),
        (body("a: hunter2: b\n"), 4, "quote text that contains a colon"),
        (body("a: @hunter2\n"), 4, "not allowed here"),
        (body("a: *hunter2\n"), 4, "unknown anchor"),
        (body("a: &x [*x]\n"), 4, "a value that contains it"),
        (body("a: {{ .Values.hunter2 }}\n"), 4, "render it first"),
        (body("a: !!int hunter2\n"), 4, "does not fit its !! tag"),
        (body("a: .inf\n"), 4, "infinity"),
        (body("~: hunter2\n"), 4, "empty or null"),
        (body("<<: hunter2\n"), 4, "<< takes a mapping"),
        (body("a: hunter2\nb: \0\n"), 5, "save the file as UTF-8"),
        (format!("```yaml\n{HEAD}```\n"), 1, "Markdown code fence"),
        (body("a:\u{a0}hunter2\nb: c\n"), 4, "no-break space"),
        (body("a:\n\u{a0}\u{a0}b: hunter2\n"), 5, "no-break space"),
        ("// hunter2\n{\n\"a\": 1}".into(), 1, "remove the comment"),
        ("apiVersion: v1\nkind: list\nitems: []\n".into(), 1, "has the kind List"),
        (body(HEAD), 4, "\"apiVersion\" appears twice"),
        (body("<<: {a: 1}\na: hunter2\na: b\n"), 6, "\"a\" appears twice"),
        (body("\"\\e[2J\": 1\n\"\\e[2J\": 2\n"), 5, r#""\u{1b}[2J" appears twice"#),
        ("{\"a\": \"hunter2\",\n\"a\": 1}".into(), 2, "\"a\" appears twice"),
        ("{\"a\": \"hunter2\"\n\"b\": 1}".into(), 2, "invalid JSON at column 1: expected `,` or `}`"),
        ("{\"a\": 1,\n // hunter2\n\"b\": 1}".into(), 2, "invalid JSON at column 2"),
        ("{\"a\":\n\"hunter2".into(), 2, "the text ends"),
        ("\nhunter2\n".into(), 2, "found text"),
        ("kind: List\nitems:\n- hunter2\n".into(), 3, "found text"),
        ("kind: List\nitems: hunter2\n".into(), 1, "items must be a list"),
        ("kind: List\nitem: []\n".into(), 1, "no items"),
        ("apiVersion: v1\nkind: List\nitems:\n- metadata: {name: a}\n".into(), 4, "no apiVersion"),
        ("apiVersion: v1\nkind: PodList\nitems:\n- kind: Job\n".into(), 4, "no apiVersion"),
        ("apiVersion: v1\nkind: ''\n".into(), 1, "no kind"),
        ("apiVersion: 1\nkind: X\n".into(), 1, "apiVersion must be a string, not a number"),
        ("apiVersion: a/b/hunter2\nkind: X\n".into(), 1, "GROUP/VERSION"),
        ("apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n".into(), 1, "kubectl kustomize"),
        (metadata(""), 5, "no metadata.name"),
        (metadata("hunter2"), 5, "metadata must be a mapping"),
        (metadata("{generateName: hunter2-}"), 5, "set metadata.name instead"),
        (metadata("{name: ../hunter2}"), 5, "metadata.name is not valid"),
        (metadata("{name: a, namespace: no}"), 5, "metadata.namespace must be a string, not a boolean"),
        (metadata("{name: a, labels: {v: 1.10}}"), 5, "metadata.labels[\"v\"] must be a string"),
    ] {
        let message = piped(&text).expect_err(&text).to_string();
        assert!(
            message.starts_with(&format!("<stdin>:{line}: ")) && message.contains(cause),
            "{text}: {message}"
        );
        assert!(message.contains("; ") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn text_in_another_encoding_is_refused_rather_than_altered() {
    let error = piped([HEAD.as_bytes(), b"a: caf\xe9\n"].concat()).unwrap_err();
    assert!(matches!((error.line, error.problem), (Some(4), Problem::NotText)));
}

#[test]
fn input_without_objects_is_an_error() {
    for text in ["", "# nothing\n---\n", "[]", "kind: List\nitems: []\n"] {
        let message = piped(text).unwrap_err().to_string();
        assert!(message.starts_with("<stdin>: no Kubernetes objects found"), "{message}");
    }
}

#[test]
fn nesting_is_limited_in_yaml_in_json_and_through_aliases() {
    let nested = |levels: usize, inner: &str| format!("{}{inner}{}", "[".repeat(levels), "]".repeat(levels));
    let forms: [&dyn Fn(usize) -> String; 4] = [
        &|n| format!("{HEAD}v: {}", nested(n, "1")),
        &|n| format!("{HEAD}v:\n{}1", "- ".repeat(n)),
        &|n| format!("{HEAD}a: &a {}\nv: {}", nested(50, "1"), nested(n - 50, "*a")),
        &|n| format!(r#"{{"apiVersion":"v1","kind":"X","metadata":{{"name":"a"}},"v":{}}}"#, nested(n, "1")),
    ];
    for form in forms {
        assert_eq!(piped(form(DEPTH - 1)).unwrap().len(), 1);
        for levels in [DEPTH, 100_000] {
            assert!(matches!(piped(form(levels)).unwrap_err().problem, Problem::TooDeep));
        }
    }
}

#[test]
fn aliases_cannot_multiply_without_bound() {
    let mut text = format!("{HEAD}a0: &a0 {}\n", "x".repeat(1000));
    for level in 1..20 {
        text += &format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(10));
    }
    assert!(matches!(piped(text).unwrap_err().problem, Problem::AliasesTooLarge));
}

#[test]
fn endless_input_and_oversized_files_are_refused() {
    let endless = input::read(&["-".into()], std::io::repeat(b' '));
    assert!(matches!(endless.unwrap_err().problem, Problem::FileTooLarge));

    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(FILE_BYTES + 1).unwrap();
    let oversized = input::read(&[file.path().into()], std::io::empty());
    assert!(matches!(oversized.unwrap_err().problem, Problem::FileTooLarge));
}
