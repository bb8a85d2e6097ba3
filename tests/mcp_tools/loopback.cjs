// server-everything has no host option. Preloaded, this binds it to a free loopback port and prints that.
const { Server } = require("node:net");

const listenAnywhere = Server.prototype.listen;
Server.prototype.listen = function () {
  return listenAnywhere.call(this, { host: "127.0.0.1", port: 0 }, () => console.log(`port ${this.address().port}`));
};
