//! Draws the model's cells on a real terminal.
//!
//! avt's own dump is meant for another avt; tmux prints parts of it as text.

use avt::{Color, Pen, ScreenKind, Terminal};

use super::modes::RESET;

/// Resets a terminal, paints the screen, sets `modes`, and places the cursor.
pub(super) fn redraw(terminal: &Terminal, modes: &str) -> String {
    let mut out = String::from(RESET);
    let is_alternate = terminal.active_screen_kind() == ScreenKind::Alternate;
    out.push_str(if is_alternate { "\x1b[?1049h" } else { "\x1b[?1047l" });
    out.push_str("\x1b[r\x1b[H\x1b[2J");
    let mut pen = Pen::default();
    for (index, row) in terminal.screen().visible_rows().enumerate() {
        let cells = row.cells();
        let Some(last) = cells.iter().rposition(|cell| cell.char() != ' ' || !cell.pen().is_default()) else {
            continue;
        };
        out += &format!("\x1b[{}H", index + 1);
        for cell in cells[..=last].iter().filter(|cell| cell.width() > 0) {
            if *cell.pen() != pen {
                pen = *cell.pen();
                select(&mut out, &pen);
            }
            out.push(cell.char());
        }
    }
    let cursor = terminal.cursor();
    out += &format!("\x1b[0m{modes}\x1b[{};{}H", cursor.row + 1, cursor.col + 1);
    if !cursor.visible {
        out.push_str("\x1b[?25l");
    }
    out
}

fn select(out: &mut String, pen: &Pen) {
    out.push_str("\x1b[0");
    let attributes = [
        (pen.is_bold(), ";1"),
        (pen.is_faint(), ";2"),
        (pen.is_italic(), ";3"),
        (pen.is_underline(), ";4"),
        (pen.is_blink(), ";5"),
        (pen.is_inverse(), ";7"),
        (pen.is_strikethrough(), ";9"),
    ];
    out.extend(attributes.into_iter().filter_map(|(is_set, code)| is_set.then_some(code)));
    for (color, code) in [(pen.foreground(), 38), (pen.background(), 48)] {
        match color {
            Some(Color::Indexed(index)) => out.push_str(&format!(";{code};5;{index}")),
            Some(Color::RGB(rgb)) => out.push_str(&format!(";{code};2;{};{};{}", rgb.r, rgb.g, rgb.b)),
            None => {}
        }
    }
    out.push('m');
}
