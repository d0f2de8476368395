"""The panel's controls and their layout."""

from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QFormLayout,
    QGridLayout,
    QGroupBox,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QProgressBar,
    QPushButton,
    QSpinBox,
    QVBoxLayout,
)

_MAX_STATES, _LISTED_LABELS, _BRUSHES_IN_A_ROW = 64, 12, 6


def _with_tip(control: Any, tip: str) -> Any:
    control.setToolTip(tip)
    return control


def _choice(tip: str, *items: tuple[str, object]) -> Any:
    box = _with_tip(QComboBox(), tip)
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    for text, value in items:
        box.addItem(text, value)
    return box


def _row(*controls: Any) -> Any:
    row = QHBoxLayout()
    for control in controls:
        row.addWidget(control)
    return row


def _group(title: str, *rows: tuple[Any, ...]) -> Any:
    group = QGroupBox(title)
    form = QFormLayout(group)
    form.setContentsMargins(6, 14, 6, 4)
    form.setVerticalSpacing(4)
    for row in rows:
        form.addRow(*row)
    return group


def list_layers(box: Any, layers: list[Any], none: str | None = None) -> None:
    """Offer these layers, and keep the choice if it is among them. Signals are not sent."""
    chosen = box.currentData()
    box.blockSignals(True)
    box.clear()
    for layer in [None] * (none is not None) + layers:
        box.addItem(none if layer is None else layer.name, layer)
    choose(box, chosen)
    box.blockSignals(False)


def choose(box: Any, value: object) -> None:
    box.setCurrentIndex(next((at for at in range(box.count()) if box.itemData(at) is value), 0))


class Controls:
    def __init__(self, panel: Any) -> None:
        labels = [(f"label {label}", label) for label in range(1, _LISTED_LABELS + 1)]
        self.image = _choice("The image to segment or to paint on")
        self.axes = _with_tip(QLineEdit(), "A letter for each axis: T time, C channels, Z, Y and X")
        self.siblings = QCheckBox("Layers of this shape are its channels")
        self.mask = _choice("Only the pixels where these labels are not 0 are used")

        self.states = _with_tip(QSpinBox(), "The number of labels, which run from dark to bright")
        self.states.setRange(1, _MAX_STATES)
        self.states.setSpecialValueText("auto")
        self.objects = _choice(
            "Separate and measure objects", ("none", None), ("all but label 1", "auto"), *labels
        )
        self.segment = _with_tip(QPushButton("Segment"), "Label the image without any strokes")

        self.paint = _with_tip(QPushButton("Paint"), "Teach classes by painting strokes")
        self.correct = _with_tip(QPushButton("Correct"), "Mend the segmentation with strokes")
        self.brushes: list[Any] = []
        self._palette = QGridLayout()
        self.live = _with_tip(QCheckBox("Live"), "Update the prediction after each stroke")
        self.live.setChecked(True)
        self.uncertainty = _with_tip(QCheckBox("Show uncertainty"), "Paint next where it is yellow")
        self.label_all = _with_tip(QPushButton("Label all"), "Label every slice and time point")

        self.save = _with_tip(QPushButton("Save…"), "Save the model, and the strokes beside it")
        self.load = _with_tip(QPushButton("Load…"), "Load a model and its strokes")
        self.folder_objects = _choice(
            "The objects in objects.csv",
            ("foreground", "auto"),
            *labels,
            ("none", None),
        )
        self.apply = _with_tip(QPushButton("Apply to a folder…"), "Write labels and tables")

        self.progress, self.cancel = QProgressBar(), QPushButton("Cancel")
        # Names of files and layers are shown here, and must not be read as markup.
        self.status = QLabel()
        self.status.setTextFormat(Qt.TextFormat.PlainText)
        self.status.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.status.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.status.setWordWrap(True)
        self.status.setMinimumWidth(1)

        layout = QVBoxLayout(panel)
        for group in (
            _group(
                "Image",
                ("Layer", self.image),
                ("Axes", self.axes),
                (self.siblings,),
                ("Mask", self.mask),
                (self.uncertainty,),
            ),
            _group("Segment", ("States", self.states), ("Objects", self.objects), (self.segment,)),
            _group(
                "Paint",
                (_row(self.paint, self.correct),),
                (self._palette,),
                (_row(self.live, self.label_all),),
            ),
            _group(
                "Keep and apply",
                (_row(self.save, self.load),),
                ("Objects", self.folder_objects),
                (self.apply,),
            ),
        ):
            layout.addWidget(group)
        layout.addLayout(_row(self.progress, self.cancel))
        layout.addWidget(self.status, 1)

    def add_brush(self) -> Any:
        """The button of the next class."""
        row, col = divmod(len(self.brushes), _BRUSHES_IN_A_ROW)
        self.brushes.append(button := QPushButton(str(len(self.brushes) + 1)))
        self._palette.addWidget(_with_tip(button, "Paint this class"), row, col)
        return button

    def colour_brushes(self, strokes: Any, count: int) -> None:
        """Show this many, as the layer colours them, and mark the one in use."""
        for label, button in enumerate(self.brushes, 1):
            button.setVisible(label <= count)
            if label <= count:
                red, green, blue = (round(255 * it) for it in strokes.colormap.map(label)[:3])
                ink = "black" if red + 2 * green + blue > 480 else "white"
                edge = "white" if label == int(strokes.selected_label) else "transparent"
                button.setStyleSheet(
                    f"background: rgb({red}, {green}, {blue}); color: {ink};"
                    f"border: 2px solid {edge}; min-width: 16px"
                )

    def say(self, message: str, *, is_error: bool = False) -> None:
        self.status.setText(message)
        self.status.setStyleSheet("color: #e8684a" * is_error)
