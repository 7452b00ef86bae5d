/// Past these many zeros an exponent is used, so that a short number cannot spell a long one.
const MAX_TRAILING_ZEROS: usize = 24;
const MAX_LEADING_ZEROS: usize = 5;

/// The one spelling of a JSON number's exact value, or `None` if its exponent is absurd.
pub fn canonical(number: &str) -> Option<String> {
    let (sign, unsigned) = number.strip_prefix('-').map_or(("", number), |rest| ("-", rest));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let joined = [whole, fraction].concat();
    let significant = joined.trim_start_matches('0');
    let digits = significant.trim_end_matches('0');
    if digits.is_empty() {
        return Some("0".into());
    }

    // The value is 0.digits x 10^point.
    let length = |text: &str| i64::try_from(text.len()).ok();
    let point = i64::from(exponent.parse::<i32>().ok()?) + length(significant)? - length(fraction)?;
    let places = usize::try_from(point.unsigned_abs()).ok()?;
    Some(if point <= 0 && places <= MAX_LEADING_ZEROS {
        format!("{sign}0.{}{digits}", "0".repeat(places))
    } else if point > 0 && places < digits.len() {
        format!("{sign}{}.{}", &digits[..places], &digits[places..])
    } else if point > 0 && places - digits.len() <= MAX_TRAILING_ZEROS {
        format!("{sign}{digits}{}", "0".repeat(places - digits.len()))
    } else {
        let (first, rest) = digits.split_at(1);
        format!("{sign}{first}{}{rest}e{:+}", if rest.is_empty() { "" } else { "." }, point - 1)
    })
}
