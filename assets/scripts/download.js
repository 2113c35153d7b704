(file) => {
  if (file) {
    const [name, encoded] = file;
    const bytes = Uint8Array.from(atob(encoded), (letter) => letter.charCodeAt(0));
    const link = Object.assign(document.createElement("a"), { download: name });
    link.href = URL.createObjectURL(new Blob([bytes]));
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  }
  return null;
}
