// A click on a passage plays it. If its recording is not where the page expects it, the reader is asked for the file.
const bar = document.getElementById("player");
const [audio, label, picker] = ["audio", "span", "input"].map((tag) => bar.querySelector(tag));
const recordings = [...bar.querySelectorAll("data")];
const fileName = (recording) => recording.textContent.split(/[\\/]/).pop().normalize();
let passage, recording, end;

function play(next) {
  passage?.classList.remove("playing");
  passage = next;
  passage.classList.add("playing");
  const before = recording;
  recording = recordings[passage.closest("details").dataset.recording];
  bar.hidden = false;
  picker.hidden = true;
  label.textContent = recording.textContent;
  if (!recording.value) return askForFile();
  if (recording !== before || audio.error) audio.src = recording.value;
  const times = passage.dataset.times.split(" ").map(Number);
  audio.currentTime = times[0];
  end = times[1] ?? Infinity;
  audio.play().catch(() => {}); // a file that cannot be played also raises the element's own error
}

function askForFile() {
  audio.pause();
  picker.hidden = false;
  label.textContent = `${recording.textContent} is not in this page. Choose that file, or all the recordings:`;
}

// One file is the one that was asked for. Several are told apart by their names.
picker.addEventListener("change", () => {
  for (const file of picker.files) {
    const named = recordings.filter((each) => fileName(each) === file.name.normalize());
    const owner = named.length === 1 ? named[0] : picker.files.length === 1 ? recording : undefined;
    if (owner) owner.value = URL.createObjectURL(file);
  }
  picker.value = "";
  recording = undefined;
  play(passage);
});
audio.addEventListener("error", askForFile);
audio.addEventListener("timeupdate", () => {
  if (audio.currentTime < end) return;
  audio.pause();
  end = Infinity; // so that the controls can play on
});

for (const each of document.querySelectorAll("[data-times]")) Object.assign(each, { role: "button", tabIndex: 0 });
for (const type of ["click", "keydown"]) {
  document.addEventListener(type, (event) => {
    const chosen = event.target.closest("[data-times]");
    if (!chosen || (type === "keydown" && !["Enter", " "].includes(event.key))) return;
    event.preventDefault();
    play(chosen);
  });
}
