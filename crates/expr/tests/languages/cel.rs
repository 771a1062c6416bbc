//! CEL's language and libraries.

use muster_expr::{Bindings, Cel, CelError};
use serde_json::{Value, json};

pub fn run(source: &str) -> Result<Value, CelError> {
    Cel::compile(source, &["object"])?.eval(&[("object", &crate::paths::object())])
}

const TRUTHS: &str = r#"
1 + 2 * 3 == 7 && -7 / 2 == -3 && 7 % 4 == 3 && 1.5 * 2.0 == 3 && 2u > 1 && !(1 == 'a')
'a' + 'b' == 'ab' && [1] + [2] == [1, 2] && b'a' + b'b' == bytes('ab') && size('é') == 1
(object.gone || true) && !(object.gone && false) && (true ? 1 : object.gone) == 1
has(object.spec) && !has(object.gone) && 'my-app' in object.metadata.labels && 2 in [1, 2]
object.spec.containers.exists(c, c.tty) && !object.spec.containers.all(c, c.port == 80)
[1, 2, 3].exists_one(n, n > 2) && ![1, 2].exists_one(n, n > 0) && [].all(n, false)
[1, 2, 3].filter(n, n > 1).map(n, n * 2) == [4, 6] && [1, 2].map(n, n > 1, [n]) == [[2]]
[1, 2].map(n, n > 1 ? 'a' : 'b') == ['b', 'a'] && {'a': 1}.all(k, k == 'a') && {1: 2}[1u] == 2
[[1]].all(n, n.all(n, n == 1)) && [true].all(n, n && n || false)
int('12') == 12 && int(1.9) == 1 && double('1.5') == 1.5 && string(1) == '1' && bool('true') && type(1) == int
object.?gone.deeper.orValue(1) == 1 && object.?spec.hasValue() && [1][?3] == optional.none()
[?optional.none(), ?optional.of(1)] == [1] && {?'a': object.?gone} == {} && [1, 2].last().value() == 2
optional.of(1).optMap(n, n + 1).value() == 2 && optional.ofNonZeroValue('').or(optional.of('a')).value() == 'a'
optional.of([1]).optFlatMap(l, l[?0]) == optional.of(1) && [optional.of(1), optional.none()].unwrapOpt() == [1]
'héllo'.charAt(1) == 'é' && 'héllo'.indexOf('l') == 2 && 'héllo'.indexOf('l', 3) == 3 && 'héllo'.lastIndexOf('l', 2) == 2
'héllo'.substring(1, 3) == 'él' && ' A '.trim().lowerAscii() == 'a' && 'ab'.reverse().upperAscii() == 'BA'
'a,b,c'.split(',', 2) == ['a', 'b,c'] && 'ab'.split('') == ['a', 'b'] && ['a', 'b'].join('-') == 'a-b'
'aaa'.replace('a', 'b', 2) == 'bba' && strings.quote('a"\n') == '"a\\"\\n"' && 'abc'.contains('b')
'%s: %d%% %.1f %x %e'.format([['a', 1], 5, 0.25 + 1.01, 255, 1500.0]) == '[a, 1]: 5% 1.3 ff 1.500000e+03'
'v1.30'.matches('^v\\d+\\.[\\d]+$') && !'٣'.matches('\\d') && 'ab'.matches('a' + '.')
'a1b22'.find('[0-9]+') == '1' && 'a1b22'.findAll('[0-9]+') == ['1', '22'] && 'a1b2'.findAll('[0-9]', 1) == ['1']
[1, 2, 2].isSorted() && [1, 2].sum() == 3 && [2, 1].min() == 1 && ['a', 'b'].max() == 'b' && [1, 2, 2].lastIndexOf(2) == 2
quantity('1Gi').isGreaterThan(quantity('1G')) && quantity('500m').add(quantity('0.5')) == quantity('1')
quantity('2k').sub(1).asInteger() == 1999 && !quantity('1.5').isInteger() && !isQuantity('1GB') && quantity('-1').sign() == -1
semver('1.2.3').isLessThan(semver('1.10.0')) && semver('v1.02', true).minor() == 2 && !isSemver('v1.2.3')
semver('1.0.0+a').compareTo(semver('1.0.0+b')) == 0 && semver('v1.30.2+k3s1', true).patch() == 2
url('https://u@example.com:443/a b?k=1&k=2').getHost() == 'example.com:443' && url('https://[::1]:80').getHostname() == '::1'
url('https://example.com/a b').getEscapedPath() == '/a%20b' && url('/p?k=1&k=2').getQuery() == {'k': ['1', '2']}
url('https://example.com').getEscapedPath() == '' && url('/p').getScheme() == '' && !isURL('../p')
ip('::1').isLoopback() && ip('192.0.2.1').isGlobalUnicast() && !isIP('::ffff:192.0.2.1') && !ip.isCanonical('2001:DB8::1')
cidr('192.0.2.0/24').containsIP('192.0.2.9') && !cidr('192.0.2.0/25').containsCIDR('192.0.2.0/24')
string(cidr('192.0.2.9/24').masked()) == '192.0.2.0/24' && cidr('::1/128').ip().family() == 6 && !isCIDR('::1/129')
!format.dns1123Label().validate('a-1').hasValue() && format.named('labelValue').value().validate('-').hasValue()
!format.dns1123LabelPrefix().validate('a-').hasValue() && !format.named('other').hasValue()
timestamp('2030-01-31T10:00:00Z') + duration('1h30m') == timestamp('2030-01-31T12:30:00+01:00')
timestamp('2030-01-31T23:00:00Z').getMonth('+02:00') == 1 && duration('1.5h').getMinutes() == 90 && string(duration('-500ms')) == '-0.5s'
hasConditions({'conditions': [1]}) && !hasConditions({'conditions': []}) && !hasConditions(1)
'{"a": [1, "b"]}'.parseJSON().a[0] + 0.5 == 1.5
"#;

#[test]
fn the_language_and_its_libraries_hold() {
    let failures: Vec<_> = (TRUTHS.trim().lines().map(|source| (source, run(source))))
        .filter(|(_, result)| *result != Ok(json!(true)))
        .collect();
    assert!(failures.is_empty(), "{failures:#?}");
    assert_eq!(run("{'n': [1, null, quantity('1Ki')]}"), Ok(json!({"n": [1, null, "1Ki"]})));
}

#[test]
fn errors_say_what_and_where() {
    for (source, error) in [
        ("object.a ==", "column 12: "),
        ("true &&\n  objct.a", "line 2, column 3: unknown variable `objct`; the variables are: object"),
        ("object.a.beginsWith('x')", "column 10: unknown function `beginsWith`"),
        ("'a'.split()", "column 5: `split` is called as value.split(...) with 1 or 2 argument(s)"),
        ("'a'.matches('(')", "column 5: \"(\" is not a regular expression"),
        ("object.scores('a')", "column 8: unknown function `scores`"),
        ("Thing{a: 1}", "column 1: the construct at `Thing` is not supported"),
        ("object.metadata.labels['zone']", "no such key: zone"),
        ("[1][1]", "index out of range: 1"),
        ("1 + 'a'", "`+` does not apply to (int, string)"),
        ("9223372036854775807 + 1", "integer overflow"),
        ("-9223372036854775808 / -1", "integer overflow"),
        ("1 / 0", "division by zero"),
        ("'a'.substring(2)", "index out of range: 2"),
        ("quantity('1GB')", "\"1GB\" is not a quantity"),
    ] {
        let actual = run(source).expect_err(source).to_string();
        assert!(actual.starts_with(error), "{source}: {actual}");
    }
}

#[test]
fn bindings_serve_many_programs_and_carry_scores() {
    let mut bindings = Bindings::new(&[("managedCluster", &json!({"n": 1}))]);
    bindings.set_scores("load", &json!([{"name": "cpu", "value": 40}]));
    let test = |source| Cel::compile(source, &["managedCluster"]).unwrap().test(&bindings);
    assert_eq!(test("managedCluster.scores('load').exists(s, s.name == 'cpu' && s.value > 30)"), Ok(true));
    assert!(test("managedCluster.scores('x') == []").unwrap_err().message.contains("no AddOnPlacementScore"));
    assert!(test("managedCluster.n").unwrap_err().message.starts_with("expected true or false"));
}

#[test]
fn a_program_knows_which_fields_it_reads() {
    for (source, paths) in [
        ("o.a['b'].c == 1 && has(o.d.e)", json!([["a", "b", "c"], ["d", "e"]])),
        ("o.a[o.?b.orValue('')].all(o, o.c)", json!([["a"], ["b"]])),
        ("[o].map(p, p.a)", json!([[]])),
    ] {
        assert_eq!(json!(Cel::compile(source, &["o"]).unwrap().reads("o")), paths, "{source}");
    }
}
