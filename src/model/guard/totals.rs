//! The line of totals that ends many a spreadsheet, and must not become a row.

/// Whether a key is what such a line is called. A real row may be called so too.
#[inline]
pub fn is_label(key: &str) -> bool {
    ["total", "totals", "grand total", "sum"].iter().any(|label| key.trim_end_matches(':').eq_ignore_ascii_case(label))
}

/// The sum of each column, over the rows so far.
#[derive(Default)]
pub struct Sums {
    sums: Vec<f64>,
    rows: usize,
}

impl Sums {
    /// Adds a row's numbers, and says whether any is the sum of those above it, to within a sheet's rounding.
    pub fn add(&mut self, numbers: &[Option<f64>]) -> bool {
        self.sums.resize(numbers.len(), 0.0);
        let mut is_sum = false;
        for (sum, number) in self.sums.iter_mut().zip(numbers.iter().map(|number| number.unwrap_or(0.0))) {
            is_sum |= (number - *sum).abs() < 1e-3 * number.abs();
            *sum += number;
        }
        self.rows += 1;
        is_sum && self.rows > 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_takes_two_rows_and_is_not_zero() {
        let mut sums = Sums::default();
        let found = [3.333, 3.333, 6.67, 1.0].map(|price| sums.add(&[Some(price), Some(0.0), None]));
        assert_eq!(found, [false, false, true, false]);
    }
}
