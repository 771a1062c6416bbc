import css from "@eslint/css";
import js from "@eslint/js";
import globals from "globals";

export default [
  { ...js.configs.recommended, files: ["console.js"], languageOptions: { sourceType: "script", globals: globals.browser } },
  {
    ...css.configs.recommended,
    files: ["console.css"],
    language: "css/css",
    // Themes need light-dark(), which all current browsers have but which is not yet "widely available".
    rules: {
      ...css.configs.recommended.rules,
      "css/use-baseline": ["error", { available: "newly", allowProperties: ["resize", "forced-color-adjust"] }],
    },
  },
];
