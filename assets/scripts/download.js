(file) => {
  if (file) {
    const [name, text] = file;
    const link = Object.assign(document.createElement("a"), { download: name });
    link.href = URL.createObjectURL(new Blob([text]));
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  }
  return null;
}
