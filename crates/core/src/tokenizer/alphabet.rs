//! GPT-2's printable stand-in for each byte, in which byte-level vocabularies are written.

pub struct Alphabet {
    letters: [char; 256],
    bytes: [Option<u8>; 0x180],
}

impl Alphabet {
    pub fn new() -> Self {
        let mut alphabet = Self { letters: ['\0'; 256], bytes: [None; 0x180] };
        let mut stand_ins = '\u{100}'..;
        for byte in 0..=u8::MAX {
            let printable = matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..=0xFF);
            let letter = if printable { char::from(byte) } else { stand_ins.next().unwrap_or_default() };
            alphabet.letters[usize::from(byte)] = letter;
            alphabet.bytes[letter as usize] = Some(byte);
        }
        alphabet
    }

    pub fn spell(&self, bytes: &[u8]) -> String {
        let mut spelling = String::with_capacity(bytes.len() * 2);
        spelling.extend(bytes.iter().map(|&byte| self.letters[usize::from(byte)]));
        spelling
    }

    /// `None` for a spelling with other letters.
    pub fn read(&self, spelling: &str) -> Option<Vec<u8>> {
        spelling.chars().map(|letter| *self.bytes.get(letter as usize)?).collect()
    }
}
