// The open tab and its fields stand in the address, as in #draw?text=a+red+flower&seed=3.

const fieldsOf = (form) => [...(form?.elements ?? [])].filter((field) => field.name && field.type !== "file");

export function writeAddress(name, form) {
  const given = fieldsOf(form).filter((field) => field.value);
  const query = new URLSearchParams(given.map((field) => [field.name, field.value]));
  history.replaceState(null, "", `#${name}${query.size ? `?${query}` : ""}`);
}

// `fill` says whether the address gave the form anything.
export function readAddress() {
  const [name, ...rest] = location.hash.slice(1).split("?");
  const query = new URLSearchParams(rest.join("?"));
  function fill(form) {
    const given = fieldsOf(form).filter((field) => query.has(field.name));
    for (const field of given) field.value = query.get(field.name);
    return given.length > 0;
  }
  return { name, fill };
}
