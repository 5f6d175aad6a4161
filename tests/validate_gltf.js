// Prints, as JSON, what the Khronos validator says of each file named on the command line.
const fs = require("fs");
const validator = require("gltf-validator");

const reports = process.argv.slice(2).map((path) => validator.validateBytes(new Uint8Array(fs.readFileSync(path))));
Promise.all(reports).then((all) => console.log(JSON.stringify(all.map((report) => report.issues.messages))));
