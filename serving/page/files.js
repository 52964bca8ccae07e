// The files that were dropped or chosen, as {file, name}, with folders opened to any depth.
const IMAGE_ENDING = /\.(jpe?g|jpe|jfif|png|webp|hei[cf]|hif|avif|tiff?|bmp|gif)$/i;

// In a folder, sidecars and hidden files are passed over. A file that is named is always tried.
const isImage = ({ file, name }) =>
  !/\/(\.|__MACOSX\/)/.test(name) && (IMAGE_ENDING.test(name) || file.type.startsWith("image/"));

const byName = (first, second) => first.name.localeCompare(second.name, undefined, { numeric: true });

function imagesAmong(inFolders) {
  const images = inFolders.filter(isImage).sort(byName);
  return { found: images, skipped: inFolders.length - images.length };
}

async function filesIn(folder) {
  const [reader, found] = [folder.createReader(), []];
  // Each call gives only the next hundred entries.
  for (let entries; (entries = await new Promise((...then) => reader.readEntries(...then))).length; ) {
    for (const entry of entries) {
      if (entry.isDirectory) found.push(await filesIn(entry));
      else found.push({ file: await new Promise((...then) => entry.file(...then)), name: entry.fullPath.slice(1) });
    }
  }
  return found.flat();
}

export async function dropped({ items }) {
  // The browser empties the list as soon as the event's handler awaits anything.
  const given = [...items].filter(({ kind }) => kind === "file").map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const named = given.filter(([entry]) => !entry?.isDirectory).map(([, file]) => ({ file, name: file.name }));
  const folders = given.filter(([entry]) => entry?.isDirectory).map(([entry]) => filesIn(entry));
  const { found, skipped } = imagesAmong((await Promise.all(folders)).flat());
  return { found: [...named, ...found], skipped };
}

export function chosen(input) {
  const files = [...input.files].map((file) => ({ file, name: file.webkitRelativePath || file.name }));
  return input.webkitdirectory ? imagesAmong(files) : { found: files, skipped: 0 };
}
