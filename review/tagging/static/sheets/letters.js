// The tiles' keys: the first letters of the keyboard's three rows.

export const COLUMNS = 7;
const QWERTY = [..."qwertyuasdfghjzxcvbn"];

// Only some browsers tell the layout. It must leave L free, which changes the view.
const layout = await navigator.keyboard?.getLayoutMap().catch(() => null);
const layoutLetters = QWERTY.map((letter) => layout?.get(`Key${letter.toUpperCase()}`) ?? "");
export const LETTERS = layoutLetters.every((letter) => /^[a-km-z]$/.test(letter)) ? layoutLetters : QWERTY;
