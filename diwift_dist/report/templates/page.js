const box = document.getElementById("search");
const rows = [...document.querySelectorAll("#sample tbody tr")];
const texts = rows.map((row) => row.textContent.replace(/\s+/g, " ").toLowerCase());

box?.addEventListener("input", () => {
  const terms = box.value.toLowerCase().split(",").map((term) => term.trim().replace(/\s+/g, " "));
  rows.forEach((row, index) => {
    row.hidden = !terms.every((term) => texts[index].includes(term));
  });
  document.getElementById("found").textContent = rows.filter((row) => !row.hidden).length;
});

let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  folded.forEach((each) => (each.open = true));
});
addEventListener("afterprint", () => folded.forEach((each) => (each.open = false)));
