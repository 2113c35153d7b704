// What the page's charts and its in-browser events share.
window.recirc = {
  clicked: null,
  pair: null,
  markPair(source, destination) {
    this.pair = { source, destination };
    document.dispatchEvent(new Event("recirc-pair"));
  },
};
