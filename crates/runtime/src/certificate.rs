//! Asking for client certificates, and issuing them.
//!
//! Kubernetes reads each O of a subject as a group. rcgen keeps one value for each attribute, so these are
//! written here.

use jiff::Timestamp;
use rcgen::{KeyPair, PublicKeyData, SigningKey};
use ring::rand::{SecureRandom, SystemRandom};
use rustls::SignatureScheme;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateSigningRequestDer, PrivateKeyDer};
use x509_parser::prelude::{FromDer, ParsedExtension, X509Certificate, X509CertificationRequest};
use yasna::models::{ObjectIdentifier, TaggedDerValue};
use yasna::tags::{TAG_GENERALIZEDTIME, TAG_UTCTIME};
use yasna::{DERWriter, Tag, construct_der};

const COMMON_NAME: &[u64] = &[2, 5, 4, 3];
const ORGANIZATION: &[u64] = &[2, 5, 4, 10];
const UNIT: &[u64] = &[2, 5, 4, 11];
const CURVE_P256: &[u64] = &[1, 2, 840, 10045, 3, 1, 7];
const EXTENSION_REQUEST: &[u64] = &[1, 2, 840, 113_549, 1, 9, 14];
const ECDSA_SHA256: &[u64] = &[1, 2, 840, 10045, 4, 3, 2];
const SCHEMES: [(SignatureScheme, &[u64]); 4] = [
    (SignatureScheme::RSA_PKCS1_SHA256, &[1, 2, 840, 113_549, 1, 1, 11]),
    (SignatureScheme::ECDSA_NISTP256_SHA256, ECDSA_SHA256),
    (SignatureScheme::ECDSA_NISTP384_SHA384, &[1, 2, 840, 10045, 4, 3, 3]),
    (SignatureScheme::ED25519, &[1, 3, 101, 112]),
];

#[derive(Clone, Copy, Default)]
pub struct Name<'a> {
    pub user: &'a str,
    pub groups: &'a [String],
    pub units: &'a [String],
    pub host: Option<&'a str>,
}

fn oid(writer: DERWriter, arcs: &[u64]) {
    writer.write_oid(&ObjectIdentifier::from_slice(arcs));
}

fn sequence(parts: &[&[u8]]) -> Vec<u8> {
    construct_der(|writer| {
        writer.write_sequence(|fields| parts.iter().for_each(|it| fields.next().write_der(it)))
    })
}

fn algorithm(arcs: &[u64]) -> Vec<u8> {
    let null = (arcs == SCHEMES[0].1).then(|| construct_der(|writer| writer.write_null()));
    sequence(&[&construct_der(|writer| oid(writer, arcs)), &null.unwrap_or_default()])
}

/// `arc` is the last of 2.5.29.N.
fn extension(arc: u64, critical: bool, value: &[u8]) -> Vec<u8> {
    construct_der(|writer| {
        writer.write_sequence(|fields| {
            oid(fields.next(), &[2, 5, 29, arc]);
            critical.then(|| fields.next().write_bool(true));
            fields.next().write_bytes(value);
        });
    })
}

fn implicit(tag: u64, bytes: &[u8]) -> Vec<u8> {
    construct_der(|writer| writer.write_tagged_implicit(Tag::context(tag), |it| it.write_bytes(bytes)))
}

fn explicit(tag: u64, der: &[u8]) -> Vec<u8> {
    construct_der(|writer| writer.write_tagged(Tag::context(tag), |it| it.write_der(der)))
}

fn host_extension(host: &str) -> Vec<u8> {
    extension(17, false, &sequence(&[&implicit(2, host.as_bytes())]))
}

fn pem(label: &str, der: Vec<u8>) -> String {
    pem::encode_config(
        &pem::Pem::new(label, der),
        pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
    )
}

fn signed(label: &str, body: &[u8], algorithm: &[u8], signature: &[u8]) -> String {
    let bits = construct_der(|writer| writer.write_bitvec_bytes(signature, signature.len() * 8));
    pem(label, sequence(&[body, algorithm, &bits]))
}

/// The only sort that [`request`] and [`key_text`] take.
pub fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// A PEM request.
pub fn request(name: Name, key: &KeyPair) -> Result<String, rcgen::Error> {
    let groups = name.groups.iter().map(|it| (ORGANIZATION, it.as_str()));
    let attributes =
        groups.chain(name.units.iter().map(|it| (UNIT, it.as_str()))).chain([(COMMON_NAME, name.user)]);
    let set = |member: &[u8]| construct_der(|writer| writer.write_set(|it| it.next().write_der(member)));
    let attribute = |(kind, value): (_, &str)| {
        set(&sequence(&[
            &construct_der(|it| oid(it, kind)),
            &construct_der(|it| it.write_utf8_string(value)),
        ]))
    };
    let subject = sequence(&[&attributes.flat_map(attribute).collect::<Vec<_>>()]);
    let wish = |host| {
        sequence(&[
            &construct_der(|it| oid(it, EXTENSION_REQUEST)),
            &set(&sequence(&[&host_extension(host)])),
        ])
    };
    let wishes = explicit(0, &name.host.map(wish).unwrap_or_default());
    let body =
        sequence(&[&construct_der(|it| it.write_u8(0)), &subject, &key.subject_public_key_info(), &wishes]);
    Ok(signed("CERTIFICATE REQUEST", &body, &algorithm(ECDSA_SHA256), &key.sign(&body)?))
}

/// The key as `EC PRIVATE KEY` (RFC 5915), which is how upstream stores it. ring gives only PKCS #8.
pub fn key_text(key: &KeyPair) -> Result<String, yasna::ASN1Error> {
    let inner = yasna::parse_der(key.serialized_der(), |reader| {
        reader.read_sequence(|fields| {
            let (_version, _algorithm) = (fields.next().read_der()?, fields.next().read_der()?);
            fields.next().read_bytes()
        })
    })?;
    let mut parts = yasna::parse_der(&inner, |reader| reader.collect_sequence_of(|field| field.read_der()))?;
    // After the version and the private key comes the curve, which PKCS #8 kept outside.
    parts.insert(parts.len().min(2), explicit(0, &construct_der(|it| oid(it, CURVE_P256))));
    Ok(pem("EC PRIVATE KEY", sequence(&[&parts.concat()])))
}

/// Certifies the subject and the key of a PEM request for one host, as a client and as a server. An error is
/// about the authority unless it says otherwise, and quotes nothing.
pub fn issue(
    request: &[u8],
    host: &str,
    [certificate, key]: [&str; 2],
    term: [Timestamp; 2],
) -> Result<String, &'static str> {
    let request =
        CertificateSigningRequestDer::from_pem_slice(request).map_err(|_| "the request is not PEM")?;
    let (_, request) = X509CertificationRequest::from_der(&request).map_err(|_| "the request is damaged")?;
    let authority = CertificateDer::from_pem_slice(certificate.as_bytes())
        .map_err(|_| "tls.crt is not a PEM certificate")?;
    let (_, authority) = X509Certificate::from_der(&authority).map_err(|_| "tls.crt is damaged")?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| "tls.key is not a PEM key")?;
    let unknown = "tls.key is not an RSA, P-256, P-384 or Ed25519 key";
    let key = rustls::crypto::ring::sign::any_supported_type(&key).map_err(|_| unknown)?;
    if key.public_key().is_some_and(|it| *it != *authority.public_key().raw) {
        return Err("tls.key is not the key of tls.crt");
    }
    let (signer, arcs) =
        SCHEMES.iter().find_map(|(it, arcs)| Some((key.choose_scheme(&[*it])?, arcs))).ok_or(unknown)?;
    let end = Timestamp::from_second(authority.validity().not_after.timestamp())
        .unwrap_or(Timestamp::MAX)
        .min(term[1]);
    if end <= term[0] {
        return Err("tls.crt has expired");
    }

    let mut serial = [0; 16];
    SystemRandom::new().fill(&mut serial).map_err(|_| "the system has no random numbers")?;
    let time = |at: Timestamp| {
        let text = at.strftime("%Y%m%d%H%M%SZ").to_string();
        let (tag, text) =
            if *text < *"2050" { (TAG_UTCTIME, &text[2..]) } else { (TAG_GENERALIZEDTIME, &*text) };
        construct_der(|it| it.write_tagged_der(&TaggedDerValue::from_tag_and_bytes(tag, text.into())))
    };
    let [server, client] = [1, 2].map(|arc| construct_der(|it| oid(it, &[1, 3, 6, 1, 5, 5, 7, 3, arc])));
    let key_id = authority.extensions().iter().find_map(|it| match it.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(id) => {
            Some(extension(35, false, &sequence(&[&implicit(0, id.0)])))
        }
        _ => None,
    });
    let extensions = sequence(&[
        // Signatures and key encipherment; not an authority.
        &extension(15, true, &construct_der(|it| it.write_bitvec_bytes(&[0b1010_0000], 3))),
        &extension(19, true, &sequence(&[])),
        &extension(37, false, &sequence(&[&server, &client])),
        &host_extension(host),
        &key_id.unwrap_or_default(),
    ]);
    let asked = &request.certification_request_info;
    let body = sequence(&[
        &explicit(0, &construct_der(|it| it.write_u8(2))),
        &construct_der(|it| it.write_bigint_bytes(&serial, true)),
        &algorithm(arcs),
        authority.subject().as_raw(),
        &sequence(&[&time(term[0]), &time(end)]),
        asked.subject.as_raw(),
        asked.subject_pki.raw,
        &explicit(3, &extensions),
    ]);
    Ok(signed(
        "CERTIFICATE",
        &body,
        &algorithm(arcs),
        &signer.sign(&body).map_err(|_| "tls.key cannot sign")?,
    ))
}

#[test]
fn a_certificate_keeps_every_group_and_ends_with_its_authority() {
    use rcgen::{
        CertificateParams, PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, PKCS_ED25519, date_time_ymd,
    };
    let (groups, at) =
        (["a", "b", "c"].map(String::from), |day: &str| format!("{day}T00:00:00Z").parse().unwrap());
    let name = Name { user: "u", groups: &groups, units: &groups[..2], host: Some("h.example") };
    let asked = request(name, &new_key().unwrap()).unwrap();
    X509CertificationRequest::from_der(pem::parse(&asked).unwrap().contents())
        .unwrap()
        .1
        .verify_signature()
        .unwrap();
    for algorithm in [&PKCS_ECDSA_P256_SHA256, &PKCS_ECDSA_P384_SHA384, &PKCS_ED25519] {
        let (key, mut params) = (KeyPair::generate_for(algorithm).unwrap(), CertificateParams::default());
        params.not_after = date_time_ymd(2060, 1, 1);
        let authority = params.self_signed(&key).unwrap();
        let with = |key: &KeyPair, from| {
            issue(
                asked.as_bytes(),
                "h.example",
                [&authority.pem(), &key.serialize_pem()],
                [at(from), at("2070-01-01")],
            )
        };
        let issued = pem::parse(with(&key, "2030-01-01").unwrap()).unwrap();
        let [issued, authority] =
            [issued.contents(), authority.der()].map(|it| X509Certificate::from_der(it).unwrap().1);
        issued.verify_signature(Some(authority.public_key())).unwrap();
        assert_eq!(issued.subject().to_string(), "O=a, O=b, O=c, OU=a, OU=b, CN=u");
        assert_eq!((issued.validity().not_after, issued.is_ca()), (authority.validity().not_after, false));
        assert_eq!(with(&key, "2061-01-01"), Err("tls.crt has expired"));
        assert_eq!(
            with(&KeyPair::generate().unwrap(), "2030-01-01"),
            Err("tls.key is not the key of tls.crt")
        );
    }
}
