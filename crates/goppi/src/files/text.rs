//! Bytes to text, for every file that a person gives goppi. Nothing is ever replaced by a stand-in character.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read, Seek},
    path::Path,
};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Decoder, DecoderResult, EUC_KR, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::{check_size, line_at};
use crate::Error;

const CHUNK: usize = 64 << 10;

/// For files that are held in memory whole. A `plan.json` of a million items takes about a tenth of it.
const LARGEST_WHOLE_FILE: u64 = 256 << 20;

/// UTF-8 with fewer bad bytes than one in so many is damaged UTF-8, not another encoding.
const DAMAGE_RATIO: usize = 8;

/// How a file spells its text.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Spelling {
    encoding: &'static Encoding,
    has_bom: bool,
}

impl Spelling {
    /// By its byte order mark, or else as `chosen`, or else by its bytes. Leaves `bytes` at their start.
    pub fn of(path: &Path, bytes: &mut (impl Read + Seek), chosen: Option<&'static Encoding>) -> Result<Self, Error> {
        let mut start = Vec::new();
        bytes.take(3).read_to_end(&mut start).and_then(|_| bytes.rewind()).map_err(Error::file("read", path))?;
        let marked = Encoding::for_bom(&start).map(|(encoding, _)| encoding);
        let encoding = match marked.or(chosen) {
            Some(encoding) => encoding,
            None => guess(path, &telling_lines(bytes).map_err(Error::file("read", path))?)?,
        };
        Ok(Self { encoding, has_bom: marked.is_some() })
    }

    /// The name of its encoding, unless that is a form of Unicode.
    pub fn legacy_name(self) -> Option<&'static str> {
        (self.encoding.output_encoding() != UTF_8).then(|| name(self.encoding))
    }

    /// The text of `bytes`, as UTF-8 in which every line ends with `\n`.
    pub fn reader<R: Read>(self, path: &Path, bytes: R) -> TextReader<'_, R> {
        TextReader {
            path,
            bytes: BufReader::with_capacity(CHUNK, bytes),
            decoder: Some(self.encoding.new_decoder_with_bom_removal()),
            text: Cursor::default(),
            line: 1,
            keeps_line_ends: false,
            is_after_cr: false,
        }
    }

    /// The bytes of `text`, all of whose characters came from a file of this spelling or are ASCII.
    pub fn encode(self, text: &str) -> Vec<u8> {
        let text = format!("{}{text}", if self.has_bom { "\u{feff}" } else { "" });
        match self.encoding {
            // encoding_rs reads UTF-16 but does not write it.
            encoding if encoding == UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            encoding if encoding == UTF_16BE => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            encoding => encoding.encode(&text).0.into_owned(),
        }
    }
}

/// The encoding with this label. The web's list of labels lacks those that Windows users know.
pub(crate) fn encoding_named(label: &str) -> Option<&'static Encoding> {
    let label = label.to_ascii_lowercase();
    let label = match label.as_str() {
        "cp949" | "ms949" => "euc-kr",
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        "cp950" => "big5",
        "latin-1" => "latin1",
        label => label,
    };
    Encoding::for_label_no_replacement(label.as_bytes())
}

fn name(encoding: &'static Encoding) -> &'static str {
    if encoding == EUC_KR { "CP949" } else { encoding.name() }
}

/// The first lines that are not plain ASCII, however far into the file they are.
fn telling_lines(bytes: &mut (impl Read + Seek)) -> io::Result<Vec<u8>> {
    let (mut lines, mut sample) = (BufReader::with_capacity(CHUNK, &mut *bytes), Vec::new());
    loop {
        let start = sample.len();
        if lines.by_ref().take(CHUNK as u64).read_until(b'\n', &mut sample)? == 0 {
            break;
        } else if sample[start..].is_ascii() {
            sample.truncate(start);
        } else if sample.len() > CHUNK {
            // It may end in the middle of a character.
            sample.truncate(sample.iter().rposition(|byte| *byte <= b',').unwrap_or(sample.len()));
            break;
        }
    }
    bytes.rewind().map(|()| sample)
}

fn guess(path: &Path, sample: &[u8]) -> Result<&'static Encoding, Error> {
    let bad: usize = sample.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    if bad * DAMAGE_RATIO <= sample.iter().filter(|byte| !byte.is_ascii()).count() || sample.contains(&0) {
        return Ok(UTF_8);
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, true);
    match detector.guess(None, Utf8Detection::Deny) {
        encoding if encoding == EUC_KR || encoding == WINDOWS_1252 => Ok(encoding),
        // A few Korean words are too little for the detector, which then names a third encoding.
        _ if is_everyday_hangul(sample) => Ok(EUC_KR),
        encoding if encoding.decode(sample).0 == WINDOWS_1252.decode(sample).0 => Ok(WINDOWS_1252),
        other => Err(Error::input(
            path,
            None,
            format!("this is not UTF-8, and its encoding is not certain; it may be {}", other.name()),
            "save it as UTF-8; a file of items can name its own, as in `items = { file = \"…\", encoding = \"cp949\" }`",
        )),
    }
}

/// Whether it is ASCII and the 2,350 common syllables of CP949, whose two bytes both lie in these ranges.
fn is_everyday_hangul(sample: &[u8]) -> bool {
    let is_syllable = |pair: &[u8]| matches!(pair, [0xb0..=0xc8, 0xa1..=0xfe]);
    sample.split(u8::is_ascii).all(|word| word.chunks(2).all(is_syllable))
}

/// Decodes as it is read. Its errors are to be passed through [`read_error`].
pub(crate) struct TextReader<'a, R> {
    path: &'a Path,
    bytes: BufReader<R>,
    /// Gone once the bytes have ended.
    decoder: Option<Decoder>,
    text: Cursor<String>,
    line: usize,
    keeps_line_ends: bool,
    is_after_cr: bool,
}

impl<R: Read> TextReader<'_, R> {
    fn decode_more(&mut self) -> io::Result<()> {
        let Some(decoder) = &mut self.decoder else { return Ok(()) };
        let bytes = self.bytes.fill_buf()?;
        let is_last = bytes.is_empty();
        let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(CHUNK));
        let (result, taken) = decoder.decode_to_string_without_replacement(bytes, &mut text, is_last);
        self.bytes.consume(taken);
        if !self.keeps_line_ends && !text.is_empty() {
            if std::mem::replace(&mut self.is_after_cr, text.ends_with('\r')) && text.starts_with('\n') {
                text.remove(0);
            }
            if text.contains('\r') {
                text = text.replace("\r\n", "\n").replace('\r', "\n");
            }
        }
        let nul = text.find('\0');
        self.line += line_at(&text, nul.unwrap_or(text.len())) - 1;
        if nul.is_some() || matches!(result, DecoderResult::Malformed(..)) {
            let message = match nul {
                Some(_) => "this is not text, or it is UTF-16 without a byte order mark: it holds a NUL".to_owned(),
                None => format!("this line is not {} text like the rest", name(decoder.encoding())),
            };
            return Err(io::Error::other(Error::input(self.path, Some(self.line), message, "save the file as UTF-8")));
        }
        self.decoder.take_if(|_| is_last);
        self.text = Cursor::new(text);
        Ok(())
    }
}

impl<R: Read> Read for TextReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty() && self.decoder.is_some() {
            self.decode_more()?;
        }
        self.text.read(buffer)
    }
}

/// The error that a reader of `path` has wrapped, or else the system's.
pub(crate) fn read_error(path: &Path, error: io::Error) -> Error {
    error.downcast::<Error>().unwrap_or_else(Error::file("read", path))
}

/// The text of a file, with `\n` at the end of its lines.
pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    read_whole(path, None, false).map(|(text, _)| text)
}

/// The text of a file and how it is spelled. With `keeps_line_ends`, [`Spelling::encode`] gives the file again.
pub(crate) fn read_whole(
    path: &Path,
    chosen: Option<&'static Encoding>,
    keeps_line_ends: bool,
) -> Result<(String, Spelling), Error> {
    let (file, mut bytes) = (File::open(path).map_err(Error::file("read", path))?, Vec::new());
    check_size(path, file.metadata().map_or(0, |file| file.len()), LARGEST_WHOLE_FILE)?;
    // A pipe or a device has no size to go by.
    file.take(LARGEST_WHOLE_FILE + 1).read_to_end(&mut bytes).map_err(Error::file("read", path))?;
    check_size(path, bytes.len() as u64, LARGEST_WHOLE_FILE)?;
    let spelling = Spelling::of(path, &mut Cursor::new(&bytes), chosen)?;
    let reader = TextReader { keeps_line_ends, ..spelling.reader(path, bytes.as_slice()) };
    Ok((io::read_to_string(reader).map_err(|error| read_error(path, error))?, spelling))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String, Error> {
        let path = Path::new("f");
        let spelling = Spelling::of(path, &mut Cursor::new(bytes), None)?;
        io::read_to_string(spelling.reader(path, bytes)).map_err(|error| read_error(path, error))
    }

    #[test]
    fn short_texts_are_read_in_their_own_encoding() {
        let korean = ["서울\n부산", "{\"서울\": \"pending\"}", "이름,금액\n김민수,100", "똠방각하 환불", "# 메모\nA=1"];
        let western = ["São Paulo\nZürich", "café", "Málaga, €5", "it’s “fine”", "Århus\nKøbenhavn"];
        for (texts, encoding) in [(korean, EUC_KR), (western, WINDOWS_1252)] {
            for text in texts {
                assert_eq!(read(&encoding.encode(text).0).unwrap(), text);
            }
        }
    }

    #[test]
    fn line_ends_and_characters_may_straddle_chunks() {
        for padding in CHUNK - 4..CHUNK + 2 {
            let start = "x".repeat(padding);
            assert!(read(format!("{start}\r\n한\r글").as_bytes()).unwrap() == format!("{start}\n한\n글"));
        }
    }

    #[test]
    fn korean_far_into_a_file_is_found() {
        let text = format!("{}김민수 환불 요청", "plain\n".repeat(CHUNK));
        assert!(read(&EUC_KR.encode(&text).0).unwrap() == text);
    }

    #[test]
    fn damaged_utf8_is_not_taken_for_another_encoding() {
        let error = read(&["서울특별시\n부산".as_bytes(), b"\xff\n"].concat()).unwrap_err();
        assert_eq!(error.to_string(), "f:2: this line is not UTF-8 text like the rest");
    }
}
